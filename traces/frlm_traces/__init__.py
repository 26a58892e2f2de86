"""The store under FRLM_HOME, and the spans that runs write to it."""
