"""Installs language toolchains. Runs as root, at the operator's command; never inside the supervisor."""
