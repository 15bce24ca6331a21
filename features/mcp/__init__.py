"""`thinwire mcp`: recall, optimize, stats and traces as MCP tools."""
