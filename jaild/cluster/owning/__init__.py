"""The users that this host owns: how they come, are served, and go."""
