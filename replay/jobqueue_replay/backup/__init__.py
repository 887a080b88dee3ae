"""The format of a backup repository, and the storage under it."""
