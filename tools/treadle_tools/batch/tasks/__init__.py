"""From rows to tasks, and from a task to what its agent is asked."""
