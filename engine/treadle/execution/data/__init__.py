"""Values as a log holds them: plain JSON within bounds, ids and times."""
