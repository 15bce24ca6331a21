"""`thinwire optimize`: shrink files, and choose among them within a budget."""
