"""`thinwire audit`: what fills the context, and what would remove it."""
