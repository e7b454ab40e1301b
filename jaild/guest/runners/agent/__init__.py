"""A sandbox's init: it runs commands, terminals and interpreters, and reads, writes and watches files.

It can import only this package and what the launcher has loaded. It has no more power than the programs that it
starts, so it asks nobody who they are.
"""
