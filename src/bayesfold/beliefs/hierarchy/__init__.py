"""Posteriors of models with indexed parameters, such as ``theta[school]``."""
