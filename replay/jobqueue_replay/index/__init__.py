"""The index of a queue, in SQLite or in PostgreSQL."""
