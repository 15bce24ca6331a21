"""Run an audit: on stored traffic, or on a real client against an embedded provider."""
