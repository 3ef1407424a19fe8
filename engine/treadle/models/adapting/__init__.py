"""What every adapter shares: one attempt, and the mends for a refused request."""
