"""The bundled corpus, and the simulated provider that plays it."""
