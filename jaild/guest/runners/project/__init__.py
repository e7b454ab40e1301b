"""The workspace's end of `jaild project`, run in an ordinary jail. The host's end shares tree, git and frames."""
