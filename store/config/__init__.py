"""The settings, where they are read from, and where thinwire keeps its state."""
