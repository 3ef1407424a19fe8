"""From a user's function to a tool: its parameters, its context and its result."""
