"""Figures about a queue, for people and for other programs."""
