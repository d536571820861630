"""One scalar for each group, integrated numerically."""
