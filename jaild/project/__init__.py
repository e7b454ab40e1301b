"""Keeps a folder on the host and its copy in a workspace in step. It needs no privilege, and trusts no jail."""
