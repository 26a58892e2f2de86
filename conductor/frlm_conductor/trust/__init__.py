"""Whether to believe a worker: votes, audits and reputations. Only `storage` does any I/O."""
