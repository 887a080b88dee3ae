"""The two ends of a merge or a split, and its plan."""
