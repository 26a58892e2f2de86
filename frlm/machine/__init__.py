"""Checks of the health of the machine that a node runs on."""
