"""What runs in a jail: calls, jobs, contexts and transfers, each on a lease."""
