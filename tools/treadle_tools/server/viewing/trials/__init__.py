"""What the page needs to try a change: a model's request, and a second run beside the first."""
