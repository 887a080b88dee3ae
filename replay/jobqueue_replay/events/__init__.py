"""What transactions did to jobs, in words."""
