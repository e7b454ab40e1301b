"""What the service holds for each active user, and whose turn it is."""
