"""What the backends that run a model in this process, `local:` and `mlx:`, have in common."""
