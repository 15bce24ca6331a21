"""Bytes: find values in a body, splice new ones in, and read a reply as it passes."""
