"""``index``: building one, following a queue into one, and asking a fleet's."""
