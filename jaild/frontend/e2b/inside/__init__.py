"""The routes that lead into a sandbox: E2B's envd and code interpreter, translated for the sandbox's agent."""
