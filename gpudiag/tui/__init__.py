"""The terminal interface. It lays out what the analyzers say, and holds no analysis of its own."""
