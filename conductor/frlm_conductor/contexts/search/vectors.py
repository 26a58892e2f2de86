"""Embeddings: one matrix in a file, and in the database each row's passage and maker.

Nobody can check a vector without making it again. So each is kept under its maker, and a run
uses only those whose makers it would let make them now.
"""

import json
import os
import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from frlm_conductor.contexts.search.passages import OFFSET_BITS, Passages, database_path
from frlm_protocol.calls import Venue
from frlm_protocol.embeddings import DIMENSIONS
from frlm_traces.store import insert

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_ROW_BYTES = DIMENSIONS * 4
_BLOCK_ROWS = 512  # a block's copy stays in the processor's cache


class VectorProvenance(NamedTuple):
    """Who made a vector, and for whom. A row of the table `makers`."""

    client: str  # whose run asked
    operator: str
    venue: Venue
    trusted: bool


Accepts = Callable[[VectorProvenance], bool]


def slots_of(home: Path, passages: Passages, accepts: Accepts) -> dict[int, int | None]:
    """For each of a context's passages, the row of its vector, if it has one that will do."""
    db = passages.db
    makers = [
        id_
        for id_, *maker in db.execute("SELECT * FROM makers")
        if accepts(VectorProvenance(*maker))
    ]
    ids, slots = db.execute(
        f"""
        SELECT json_group_array(passages.id), json_group_array((
            SELECT slot FROM vectors WHERE passage = passages.id AND slot < ?
            AND +maker IN (SELECT value FROM json_each(?))
        ))
        FROM ours CROSS JOIN passages
        ON passages.id >= ours.id << {OFFSET_BITS} AND passages.id < (ours.id + 1) << {OFFSET_BITS}
        """,
        [_stored_rows(home), json.dumps(makers)],
    ).fetchone()
    return dict(zip(json.loads(ids), json.loads(slots), strict=True))


def store(
    home: Path,
    db: sqlite3.Connection,
    passages: Sequence[int],
    vectors: bytes,
    maker: VectorProvenance,
) -> None:
    """The database's write lock also guards the matrix, which is on disk before it is named."""
    matrix = _unit_rows(vectors)
    with db:
        db.execute("BEGIN IMMEDIATE")
        db.execute("DELETE FROM vectors WHERE slot >= ?", [_stored_rows(home)])  # the file was lost
        db.execute("INSERT OR IGNORE INTO makers VALUES (NULL, ?, ?, ?, ?)", maker)
        (maker_id,) = db.execute(
            "SELECT id FROM makers WHERE (client, operator, venue, trusted) = (?, ?, ?, ?)", maker
        ).fetchone()
        # Meanwhile, another run may have stored some of these, or their text may have been dropped.
        (wanted,) = db.execute(
            "SELECT json_group_array(given.key) FROM json_each(?) AS given "
            f"WHERE value >> {OFFSET_BITS} IN (SELECT id FROM texts) "
            "AND NOT EXISTS (SELECT 1 FROM vectors WHERE passage = value AND maker = ?)",
            [json.dumps(passages), maker_id],
        ).fetchone()
        new = json.loads(wanted)
        (first,) = db.execute("SELECT coalesce(max(slot) + 1, 0) FROM vectors").fetchone()
        _write(home, {first: matrix[new].tobytes()})
        rows = [(slot, passages[index], maker_id) for slot, index in enumerate(new, first)]
        insert(db, "INSERT INTO vectors", rows)


def scores(home: Path, slots: dict[int, int | None], query: bytes, k: int) -> dict[int, float]:
    """The cosines of the nearest `k` passages, and of any that tie with the last."""
    import numpy as np

    if not slots:
        return {}
    matrix = np.memmap(_matrix_path(home), "<f4", "r", shape=(_stored_rows(home), DIMENSIONS))
    rows, [direction] = np.array([*slots.values()]), _unit_rows(query)
    blocks = (rows[start : start + _BLOCK_ROWS] for start in range(0, len(rows), _BLOCK_ROWS))
    cosines = np.concatenate([np.vecdot(matrix[block], direction) for block in blocks])
    least = np.sort(cosines)[-k:][0]
    passages = [*slots]
    return {passages[index]: float(cosines[index]) for index in np.flatnonzero(cosines >= least)}


def drop_vectors(home: Path, db: sqlite3.Connection, texts: Sequence[int]) -> None:
    """A vector says much about its text, so it is overwritten."""
    theirs = f"FROM vectors WHERE passage >> {OFFSET_BITS} IN (SELECT value FROM json_each(?))"
    slots = db.execute(f"SELECT slot {theirs}", [json.dumps(texts)]).fetchall()
    # First, so that a crash leaves no passage with a blank vector.
    db.execute(f"DELETE {theirs}", [json.dumps(texts)])
    blank, stored = bytes(_ROW_BYTES), _stored_rows(home)
    _write(home, {slot: blank for (slot,) in slots if slot < stored})


def disown(db: sqlite3.Connection, operator: str) -> None:
    """The rows stay, as no client's, so that they are still erased with their texts."""
    db.execute("UPDATE makers SET client = NULL WHERE operator = ?", [operator])


def _unit_rows(vectors: bytes) -> "NDArray[np.float32]":
    """A worker cannot give its vectors more weight by making them longer."""
    import numpy as np

    matrix = np.frombuffer(vectors, np.int8).reshape(-1, DIMENSIONS).astype("<f4")
    matrix /= np.linalg.norm(matrix, axis=1, keepdims=True).clip(min=1)
    return matrix


def _write(home: Path, rows_at: dict[int, bytes]) -> None:
    path = _matrix_path(home)
    path.touch(0o600)
    with path.open("r+b") as file:
        for slot, data in rows_at.items():
            file.seek(slot * _ROW_BYTES)
            file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _stored_rows(home: Path) -> int:
    path = _matrix_path(home)
    return path.stat().st_size // _ROW_BYTES if path.exists() else 0


def _matrix_path(home: Path) -> Path:
    return database_path(home).with_suffix(".vectors")
