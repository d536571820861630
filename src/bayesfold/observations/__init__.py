"""Rows to a mergeable summary, and a summary to a log-likelihood."""
