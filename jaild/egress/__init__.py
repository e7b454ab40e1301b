"""The relay, a jail's only way out: it answers look-ups and carries the connections that the policy allows.

It runs as one process with no privilege, under a uid of its own.
"""
