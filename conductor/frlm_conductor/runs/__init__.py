"""A run: its tree of sessions, and the calls that they make."""
