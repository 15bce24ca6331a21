"""`thinwire doctor --live`: confirm the provider's rules with the user's own key."""
