"""The validator: checks of results that need a model or code."""
