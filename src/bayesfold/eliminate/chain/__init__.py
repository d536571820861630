"""A chain in time: parameters that move, integrated out in time and memory linear in the times."""
