"""From a model and its summary to a closed form, a list, or a target to integrate."""
