"""Sandboxes that E2B hosts."""
