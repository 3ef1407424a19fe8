"""What is worked out from a state on request: snapshots, transcripts and recordings."""
