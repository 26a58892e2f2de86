"""Search, in indexes that all contexts share and that can be deleted at any time between runs.

index       one context's view: what the rest of the conductor calls
passages    the database, and the cutting of texts into it
keywords    BM25, over `terms`
vectors     embeddings, and who made them
"""
