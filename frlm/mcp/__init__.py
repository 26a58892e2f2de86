"""`frlm mcp`: asking, running and reading a trace, as tools for a coding agent."""
