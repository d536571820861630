"""Questions about eliminated parameters, as mixtures of their conditional laws."""
