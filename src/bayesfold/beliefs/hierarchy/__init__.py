"""Posteriors of models with indexed parameters, such as ``theta[school]``."""

from bayesfold.beliefs.hierarchy.indexed import Hierarchy

__all__ = ["Hierarchy"]
