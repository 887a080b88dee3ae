"""Looking at a queue: now, at an earlier moment, through damage, from an index, or as it changes."""
