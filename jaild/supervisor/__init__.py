"""Everything that runs as root in the service. docs/architecture.md gives the layers and a reading order."""
