"""`thinwire trial`: paired live runs of the user's own tasks."""
