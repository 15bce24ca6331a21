"""`thinwire.wrap`: the engine inside a provider's SDK."""
