"""The tools, one module for each group. Runs with no privilege."""

from jaild.frontend.mcp.tools import files, jobs, running, session, snapshots

TOOLS = (*running.TOOLS, *files.TOOLS, *session.TOOLS, *jobs.TOOLS, *snapshots.TOOLS)
