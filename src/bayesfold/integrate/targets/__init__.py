"""A model and a summary as a density to integrate. Start at `target`."""
