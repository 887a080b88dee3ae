"""The sources and destinations that a transfer can have. Those of a merge are in ``merging``."""
