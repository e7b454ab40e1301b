"""Proves each layer on this host with real jails. A client like any other: it runs as whoever typed the command."""
