"""More axes: importance sampling from a fitted proposal. Start at `solve`."""
