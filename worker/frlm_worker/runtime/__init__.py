"""The runtime inside a sandbox: the names that a program sees, and the cells that it runs."""
