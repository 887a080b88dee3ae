"""The log file: its records and keys, the one scanner, and positions."""
