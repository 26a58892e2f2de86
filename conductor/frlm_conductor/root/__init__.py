"""The root loop, in which a model writes the program a cell at a time."""
