"""A model plays the root through a relay, and its answers, turns and tokens are counted."""
