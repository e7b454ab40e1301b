"""Memory, CPU and task limits, through systemd scopes or cgroupfs."""
