"""The tools, one module for each group. Runs with no privilege."""

from jaild.frontend.mcp.tools import files, jobs, running, session

TOOLS = (*running.TOOLS, *files.TOOLS, *session.TOOLS, *jobs.TOOLS)
