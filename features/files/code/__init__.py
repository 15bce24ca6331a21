"""What the stages know about source code."""
