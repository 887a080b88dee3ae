"""A queue with its files, as a copy holds it, and the snapshot format."""
