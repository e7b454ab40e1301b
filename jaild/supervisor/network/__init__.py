"""Makes sockets inside jails, and hands them to the unprivileged relay."""
