"""`thinwire doctor`: check that thinwire, its settings and the clients work together."""
