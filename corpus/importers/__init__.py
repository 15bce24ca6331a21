"""Read recorded conversations, one file per format."""
