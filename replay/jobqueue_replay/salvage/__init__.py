"""Reading on through damage."""
