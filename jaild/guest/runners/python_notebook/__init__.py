"""A Python context: IPython, made to answer with plain text, pictures and an exit code."""
