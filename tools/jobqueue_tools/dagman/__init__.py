"""What DAGMan makes of its job's ad and of its files when it starts."""
