"""Copying, restoring and moving a queue."""
