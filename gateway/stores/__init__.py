"""Where records, originals and traces are kept."""
