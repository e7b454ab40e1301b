"""Thin wrappers of system calls, and the way to give up root. They run with their caller's privilege."""
