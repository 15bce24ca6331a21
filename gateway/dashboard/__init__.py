"""The dashboard: its queries, its routes and its static files."""
