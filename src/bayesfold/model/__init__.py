"""Text to a checked model: expression graph, parser, families and supports."""
