"""Point a client at a gateway for one run, one file per client."""
