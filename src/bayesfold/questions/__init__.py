"""Averages over a posterior: expressions, predictions, and which is best."""
