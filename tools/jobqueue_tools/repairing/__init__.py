"""Turning a damaged log into one that a schedd loads whole."""
