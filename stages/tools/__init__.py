"""What the stages know about tool calls: what each does, and where its output comes from."""
