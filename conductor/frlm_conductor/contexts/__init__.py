"""Contexts: which files a run reads, and how their text is cut up and searched."""
