"""The index of one queue in a file."""
