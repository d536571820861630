"""Independent beliefs, one for each label, computed as one batch."""
