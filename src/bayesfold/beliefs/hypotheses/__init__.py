"""Named, exclusive and exhaustive models."""
