"""The conductor: runs, their contexts and root loop, and the scheduling of their calls."""
