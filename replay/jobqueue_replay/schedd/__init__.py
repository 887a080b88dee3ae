"""A model of what a real schedd does with a log when it starts."""
