"""The worker: its agent, model backends, sandboxes and the runtime inside them."""
