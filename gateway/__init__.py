"""All that touches the world: the server, the upstream client, stores and timers."""
