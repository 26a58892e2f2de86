"""Whether to believe a worker: ballots, audits and reputation."""
