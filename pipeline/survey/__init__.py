"""Attribute the tokens of a request to what put them there, for a later audit."""
