"""A standby's copy of a queue, kept level with a repository."""
