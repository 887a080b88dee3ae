"""``merge`` and ``split``: some jobs from one queue into another."""
