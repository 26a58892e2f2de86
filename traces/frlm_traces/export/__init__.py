"""A run as a file: one that another store can import, a program, or a Perfetto trace."""
