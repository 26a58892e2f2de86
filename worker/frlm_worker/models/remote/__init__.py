"""Backends whose model runs behind an HTTP server."""
