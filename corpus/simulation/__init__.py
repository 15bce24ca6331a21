"""A simulated provider: its prompt cache, and the usage that it would report."""
