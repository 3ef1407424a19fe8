"""What the server does with tasks, whichever protocol asks for it."""
