"""The probability of being best, and the expected loss."""
