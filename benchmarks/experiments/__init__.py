"""Six set-ups on the same tasks; docs/experiments.md has the method."""
