"""The records that a schedd keeps of the jobs that have left its queue, and of each run."""
