"""Ways to ask a model less. Each is given a function that asks, so it runs without a sandbox."""
