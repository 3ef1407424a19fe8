"""What the page needs to talk to the agents: who they are, and each turn of a conversation."""
