"""The format of a backup repository, and the storage under it."""

# Here, so that telling a repository from a spool needs no heavy import.
REPOSITORY_MARKER = "repository.json"
TIMELINES = "timelines"
