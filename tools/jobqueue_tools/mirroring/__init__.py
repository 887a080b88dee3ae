"""A standby's copy of a queue, kept in sync with a repository."""
