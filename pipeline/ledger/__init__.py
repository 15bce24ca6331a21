"""Remember what was sent, and find the conversation that a request continues."""
