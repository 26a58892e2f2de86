"""Sandboxes: the confined places where programs run."""
