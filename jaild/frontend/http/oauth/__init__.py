"""An OAuth resource server, by the MCP authorization specification. A provider's tokens are judged here alone."""
