"""What a queue is read from: a spool, a snapshot or a backup repository, at its end or at an earlier moment."""
