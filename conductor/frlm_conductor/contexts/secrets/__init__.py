"""Keeps credentials from models: a credential file is skipped, and any other secret blanked."""
