"""The SQLite index of a queue."""
