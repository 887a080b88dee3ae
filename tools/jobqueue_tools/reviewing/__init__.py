"""``review``: the jobs that jobqueue has held because they are not proved safe to start, and settling them."""
