"""Lets jails install from the package index that the host's own apt, pip, npm, cargo or go uses."""
