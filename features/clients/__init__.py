"""Start coding clients so that they use a gateway, without writing to their settings."""
