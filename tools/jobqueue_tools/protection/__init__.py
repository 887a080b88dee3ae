"""Standbys, promotion and fences: at most one schedd runs a job."""
