"""An HTTP service for any API (see `api`), with file links, metrics and a health check of its own.

Runs with no privilege; only `listener` is used before root is given up.
"""
