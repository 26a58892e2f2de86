"""A throwaway copy of a git repository, and the confined commands that run in it."""
