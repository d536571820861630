"""Bayesian updating: right to the stated error, or a clear refusal."""
