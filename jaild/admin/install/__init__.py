"""Installs, upgrades and removes the systemd service. Runs as root, when the operator asks, and meets no guest."""
