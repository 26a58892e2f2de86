"""A run's seal: the conductor's signature over a digest of each span, its spec and its result.

The journal digests each row as it writes it. The seal holds one hash for each stretch of those
digests. A resumed run only adds stretches, so it never vouches for a span altered before it.
"""

import hashlib

from msgspec import Struct

from frlm_protocol.codec import Decoder, encode
from frlm_protocol.errors import ProtocolError
from frlm_protocol.identity import NodeKey, verify
from frlm_protocol.runs import RunResult
from frlm_traces.spans import keys_around, span_key, split_key
from frlm_traces.store import Row, Store

STRETCH_SPANS = 4096
_DIGEST_BYTES = 16
_SEAL = "seal"


class Stretch(Struct, frozen=True, array_like=True):
    first: int  # span ids
    last: int
    hash: bytes


class Seal(Struct, frozen=True):
    conductor: str
    run: str
    spec: bytes  # a hash
    result: bytes  # likewise
    stretches: list[Stretch]

    @property
    def last_id(self) -> int:
        return self.stretches[-1].last if self.stretches else 0


_DECODER = Decoder(Seal)


def row_digest(row: Row) -> bytes:
    """Of all the columns of a span but its key, under which the digest is kept."""
    return hashlib.sha256(encode(row[1:])).digest()[:_DIGEST_BYTES]


def stretch_hash(store: Store, run_number: int, first: int, last: int) -> bytes:
    # One row comes back, as each row fetched would give up the GIL and wait for a busy loop.
    ((listed,),) = store.query(
        "SELECT group_concat((key - ?) || ':' || hex(digest)) FROM digests "
        "WHERE key BETWEEN ? AND ?",
        span_key(run_number, 0),
        span_key(run_number, first),
        span_key(run_number, last),
    )
    return hashlib.sha256(encode(sorted((listed or "").split(",")))).digest()


def read_seal(store: Store, run_number: int) -> Seal | None:
    """None if the run has never ended. Raises ProtocolError for a seal that is not genuine."""
    rows = store.query(
        "SELECT CAST(data AS BLOB), CAST(signature AS BLOB) FROM seals WHERE run = ?", run_number
    )
    if not rows:
        return None
    seal = _DECODER.decode(rows[0][0])
    if not verify(seal.conductor, _SEAL, *rows[0]):
        raise ProtocolError("its signature is not valid")
    return seal


def seal_run(store: Store, key: NodeKey, run_number: int, result: RunResult) -> None:
    """Call it once the run's last span is on disk."""
    try:
        earlier = read_seal(store, run_number)
    except ProtocolError:
        return  # a broken seal stays, as the evidence that it is
    stretches = list(earlier.stretches) if earlier else []
    ((newest, spec),) = store.query(
        "SELECT (SELECT max(key) FROM digests WHERE key > ? AND key < ?), spec "
        "FROM runs WHERE number = ?",
        *keys_around(run_number),
        run_number,
    )
    end = split_key(newest or 0)[1] + 1
    for first in range(earlier.last_id + 1 if earlier else 1, end, STRETCH_SPANS):
        last = min(first + STRETCH_SPANS, end) - 1
        stretches.append(Stretch(first, last, stretch_hash(store, run_number, first, last)))
    hashes = (hashlib.sha256(value).digest() for value in (spec, encode(result)))
    seal = Seal(key.public, result.run, next(hashes), next(hashes), stretches)
    with store.transaction() as db:
        db.execute("INSERT OR REPLACE INTO seals VALUES (?,?,?)", (run_number, *signed(seal, key)))


def signed(seal: Seal, key: NodeKey) -> tuple[bytes, bytes]:
    data = encode(seal)
    return data, key.sign(_SEAL, data)
