"""Describes, builds, watches and destroys jails."""
