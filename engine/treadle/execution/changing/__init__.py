"""How an execution is created, decided on, forked, and merged with what others saved."""
