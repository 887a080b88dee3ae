"""Reading on through damage, and making what was read loadable."""
