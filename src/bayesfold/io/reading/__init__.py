"""Data files as batches of rows. Start at `read`."""
