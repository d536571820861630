"""Beliefs, their marginals and predictions, and the choice of method."""
