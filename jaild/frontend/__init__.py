"""What agents talk to. Runs with no privilege, holds no state, and reaches the supervisor by `client`."""
