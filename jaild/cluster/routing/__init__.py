"""From a client's request to the host, or the hosts, that answer it."""
