"""Bringing removed jobs back."""
