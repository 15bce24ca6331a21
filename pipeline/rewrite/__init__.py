"""Decide what changes in a request, and turn that into edits."""
