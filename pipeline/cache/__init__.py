"""Plan a provider's prompt cache: learn where prompts repeat, and put cache marks there."""
