"""Files that belong to jobs' owners. They are used as their owners, and may lie on a server that is dead."""
