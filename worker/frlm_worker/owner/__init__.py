"""What the owner of a machine decides: when it works, and which tools it runs."""
