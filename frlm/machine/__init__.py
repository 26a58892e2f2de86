"""Looking after the machine that a node runs on: its services, and checks of its health."""
