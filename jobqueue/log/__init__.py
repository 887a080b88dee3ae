"""The log file: its records, the one scanner, the writer, and positions."""
