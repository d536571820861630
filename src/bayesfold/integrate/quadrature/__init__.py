"""Up to four axes: lattices, and one axis inside another. Start at `solve`."""
