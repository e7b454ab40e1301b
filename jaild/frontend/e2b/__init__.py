"""E2B's HTTP API, on the HTTP service. Runs with no privilege, and keeps nothing that a restart would lose."""
