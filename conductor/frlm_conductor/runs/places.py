"""Where a session's calls stand in the journal, so that a replay finds each again."""

import hashlib
from collections import Counter

from frlm_protocol import sessions
from frlm_protocol.codec import encode

_PLACE_BYTES = 12


class Places:
    """A call's place is its session's path, its request's hash, and which such request it is."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.rewound = False  # at a replay's prompt, each call is taken for the first of its kind
        self._seen: Counter[bytes] = Counter()

    def next(self, digest: bytes) -> tuple[str, int]:
        short = digest[:_PLACE_BYTES]
        occurrence = 0 if self.rewound else self._seen[short]
        self._seen[short] += 1
        return f"{self.path}/{short.hex()}.{occurrence}", occurrence

    def of_call(self, call: sessions.Call, digest: bytes) -> tuple[str, int]:
        if call.claimed is not None:
            digest = hashlib.sha256(encode([digest, call.claimed, call.policy])).digest()
        if call.venue:
            digest = hashlib.sha256(encode([digest, call.venue])).digest()
        return self.next(digest)
