"""What to observe next, and whether it is worth it."""
