"""The commands that look at queues, and sum them up."""
