"""BERT encoders that run in this process, on onnxruntime with int8 weights.

Once:       build                              in a child process, into the `local:` models' cache
Each call:  relevance → batching → network     the last on a thread
            embedding → network                its calls come as batches already
"""

BUILDER = f"{__package__}.build"  # for `ensure_built`
