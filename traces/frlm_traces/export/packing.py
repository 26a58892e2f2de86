"""Writes a run, with every text that it holds, as a run file."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import IO

from msgspec.structs import replace

from frlm_protocol.codec import encode
from frlm_protocol.errors import ProtocolError, UsageError
from frlm_protocol.identity import NodeKey
from frlm_protocol.runs import RunSpec
from frlm_traces.blobs import MAX_ROW_BYTES, Blobs
from frlm_traces.catalog import Catalog, Entry
from frlm_traces.export import frames
from frlm_traces.holdings import holdings_of
from frlm_traces.origins import ImportOrigin, Origins
from frlm_traces.own_keys import own_keys
from frlm_traces.run_lock import RunLock
from frlm_traces.seals import Seal, read_seal, signed
from frlm_traces.spans import keys_around, pages_of, split_key
from frlm_traces.store import Row, Store

_PAGE_ROWS = 2048
_PIECE_BYTES = 4 * 2**20
_URL = re.compile(r"(?i)(https?://)(?:[^/?#]*@)?([^?#]*).*", re.DOTALL)


def pack(store: Store, entry: Entry, key: NodeKey, file: IO[bytes]) -> None:
    if RunLock(store, entry.run).is_held():
        raise UsageError(f"run {entry.run} is still going; `frlm attach {entry.run}` waits for it")
    frames.write_frames(file, _records(store, entry, key))


def _records(store: Store, entry: Entry, key: NodeKey) -> Iterator[frames.Record]:
    yield _head(store, entry, key)
    yield from map(frames.SpanRows, _pages(store, "spans", entry.number))
    yield from map(frames.Digests, _pages(store, "digests", entry.number))
    yield from _texts(Blobs(store), sorted(holdings_of(store, entry.run, entry.number).blobs))


def _head(store: Store, entry: Entry, key: NodeKey) -> frames.Head:
    number = entry.number
    ((stored, result),) = store.query("SELECT spec, result FROM runs WHERE number = ?", number)
    seals = store.query("SELECT data, signature FROM seals WHERE run = ?", number)
    seal, genuine = seals[0] if seals else None, _genuine_seal(store, number)
    spec = Catalog(store).spec(entry.run)
    if (clean := _without_credentials(spec)) != spec:
        sealed_hash, stored = hashlib.sha256(stored).digest(), encode(clean)
        # This conductor vouches for the cleaned spec only if it vouched for the one in the store.
        if genuine and (genuine.conductor, genuine.spec) == (key.public, sealed_hash):
            seal = signed(replace(genuine, spec=hashlib.sha256(stored).digest()), key)

    origins = Origins(store).of_run(number)
    sql = "SELECT max(key) FROM spans WHERE key > ? AND key < ?"
    ((newest,),) = store.query(sql, *keys_around(number))
    last_span = split_key(newest or 0)[1]
    if not origins or last_span > origins[-1].last_span:
        # The key may have been rotated since the run.
        was_ours = genuine and genuine.conductor in own_keys(store.home)
        signer = genuine.conductor if genuine and was_ours else key.public
        origins = [*origins, ImportOrigin(last_span, number, signer)]
    times = entry.started, entry.ended
    return frames.Head(entry.run, entry.program, *times, stored, result, seal, origins)


def _genuine_seal(store: Store, number: int) -> Seal | None:
    try:
        return read_seal(store, number)
    except ProtocolError:
        return None  # it travels as it is, for `trace verify` to find


def _without_credentials(spec: RunSpec) -> RunSpec:
    """A server's URL may hold a password or a query. Keys are never in a spec."""
    options = spec.options
    model = tuple(_URL.sub(r"\1\2", each) for each in options.model)
    root = options.root and _URL.sub(r"\1\2", options.root)
    return replace(spec, options=replace(options, model=model, root=root))


def _pages(store: Store, table: str, number: int) -> Iterator[list[Row]]:
    for rows in pages_of(store, f"SELECT * FROM {table}", number, _PAGE_ROWS):
        yield [(split_key(row[0])[1], *row[1:]) for row in rows]


def _texts(blobs: Blobs, digests: Iterable[str]) -> Iterator[frames.Record]:
    small: list[bytes] = []
    small_bytes = 0
    for digest in digests:
        data, start = blobs.read(digest, 0, _PIECE_BYTES), 0
        if len(data) > MAX_ROW_BYTES:
            while data:
                yield frames.BlobPiece(data)
                start += len(data)
                data = blobs.read(digest, start, start + _PIECE_BYTES)
            yield frames.BlobPiece(b"")
        else:
            small.append(data)
            small_bytes += len(data)
        if small_bytes >= _PIECE_BYTES:
            yield frames.Texts(small)
            small, small_bytes = [], 0
    yield frames.Texts(small)
