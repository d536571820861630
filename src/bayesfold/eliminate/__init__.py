"""Integrate out what structure allows, and leave the rest to the integrators."""
