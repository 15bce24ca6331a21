"""What is kept of a finished exchange: its trace, its log line, a capture and a summary."""
