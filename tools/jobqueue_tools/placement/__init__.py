"""Where a queue's log and files go on another host."""
