"""Coefficients and effects that enter linearly, integrated out together. Start at `block`."""
