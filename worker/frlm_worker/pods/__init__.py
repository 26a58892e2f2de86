"""Pods: sandboxes that are Firecracker microVMs. docs/pods.md says how to use them."""
