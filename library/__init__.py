"""thinwire: a transparent HTTP gateway that lowers the bill of LLM agents."""
