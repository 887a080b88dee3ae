"""Saying what is wrong with a spool, and what a schedd would do with it."""
