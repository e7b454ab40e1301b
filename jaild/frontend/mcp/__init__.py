"""The MCP tools, and their two transports: `stdio`, and `endpoint` for HTTP."""
