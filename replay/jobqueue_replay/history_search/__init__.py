"""Finding a source's history files, and asking them questions."""
