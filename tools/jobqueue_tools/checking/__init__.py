"""Saying what a schedd will do with a spool, and repairing it."""
