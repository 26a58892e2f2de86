"""Federated recursive language models."""
