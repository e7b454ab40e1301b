"""What every other layer uses."""
