"""Connections: to clients, to the supervisor and to other hosts."""
