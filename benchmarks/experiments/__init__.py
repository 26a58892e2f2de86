"""Six set-ups on the same tasks; README.md has the method."""
