"""Replaces personal details with placeholders. `runs/masking.py` applies it to a run's calls.

requests → table → details, spelling
"""
