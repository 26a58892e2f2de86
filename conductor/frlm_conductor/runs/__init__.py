"""A run, from its start to its result. `state`, `replay` and `calls` decide; the rest carry out."""
