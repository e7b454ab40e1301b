"""Lets jails install from the package index that the host's own pip, npm, cargo or go uses."""
