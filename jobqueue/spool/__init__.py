"""The spool directory: where things are in it, and who is using it."""
