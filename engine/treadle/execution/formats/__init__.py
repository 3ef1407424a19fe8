"""An execution as text: the lines of its log, and its definition."""
