"""The work behind the operator's commands. It runs as whoever typed them, and never inside the supervisor."""
