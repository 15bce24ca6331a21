"""Read a request: its fields, and the entries of its history."""
