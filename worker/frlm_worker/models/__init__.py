"""Model backends, one to a file, behind the interface in `backend`."""
