"""The distribution of one quantity: known, derived from the parameters, or predicted."""
