"""The process that forks each jail, and the steps that confine it."""
