"""What gateway.py and load.py share: a provider, a bare relay, traffic and processes."""
