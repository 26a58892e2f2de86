"""How many calls a model is given, and how often."""
