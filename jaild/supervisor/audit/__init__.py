"""The audit log, and the counts behind the metrics."""
