"""The HTTP front: what `frlm conductor --http` serves, on a port of its own."""
