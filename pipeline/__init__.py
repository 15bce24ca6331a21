"""The pure core: request bytes and stored records in, request bytes and a trace out."""
