"""Changing a stopped spool. Each command is one transaction."""
