"""Wiring: each kind of node, put together from the packages below."""
