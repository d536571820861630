"""The search for modes. Start at `search`."""
