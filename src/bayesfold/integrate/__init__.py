"""A batched log-density to a posterior, with its evidence and error."""
