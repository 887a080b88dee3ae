"""What a repository holds, and how its backups are doing. Nothing here writes to one."""
