"""Files that a user names for frlm to write, and the rules by which one may be replaced."""
