"""Checkpoints, which restic keeps in an S3 store."""
