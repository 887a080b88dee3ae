"""Making snapshots and backups, and looking after a repository."""
