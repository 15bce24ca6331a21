"""Price an exchange once its reply is in, and learn from it."""
