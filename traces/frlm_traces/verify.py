"""Checks a run offline: its seal, the texts that it refers to, and every signature in it.

It reads each span once, a page at a time, and looks up a few others for each by their keys.
"""

import hashlib
from functools import lru_cache

from msgspec import Struct

from frlm_protocol.errors import ProtocolError
from frlm_traces.blobs import Blobs
from frlm_traces.catalog import Catalog, Entry
from frlm_traces.evidence import Absent, Evidence
from frlm_traces.origins import Origins
from frlm_traces.seals import STRETCH_SPANS, Seal, Stretch, read_seal, row_digest, stretch_hash
from frlm_traces.spans import DAMAGE, Spans, from_row, pages_of, span_key, split_key
from frlm_traces.store import Row, Store

MAX_PROBLEMS = 10_000
_KEPT_BLOBS = 65_536


class Problem(Struct, frozen=True):
    span: int | None  # None: it is the whole run's
    why: str


class Report(Struct):
    run: str
    intact: bool = True
    sealed_by: str | None = None  # a conductor's public key
    own_key: bool = False  # it is this home's
    spans: int = 0
    results: int = 0  # this and the next three count what passed
    answers: int = 0
    attestations: int = 0
    receipts: int = 0
    unchecked: int = 0  # spans that rest on one which a crash lost, or which another run held
    problems: list[Problem] = []
    more_problems: int = 0


def verify_run(store: Store, entry: Entry, own_key: str) -> Report:
    return _Verifier(store, entry, own_key).verify()


class _Verifier:
    def __init__(self, store: Store, entry: Entry, own_key: str) -> None:
        self._store = store
        self._entry = entry
        self._report = Report(entry.run)
        self._is_intact = lru_cache(_KEPT_BLOBS)(Blobs(store).is_intact)
        self._seal = self._read_seal()
        conductor = self._seal.conductor if self._seal else own_key
        if self._seal:
            self._report.sealed_by, self._report.own_key = conductor, conductor == own_key
        self._evidence = Evidence(Spans(store), Origins(store), entry.run, conductor)

    def verify(self) -> Report:
        seal = self._seal
        for document in Catalog(self._store).spec(self._entry.run).manifest.stored():
            if document.blob and not self._is_intact(document.blob):
                self._note(None, f"the text of {document.name} is altered or missing")
        for stretch in seal.stretches if seal else ():
            self._check_stretch(stretch)
        self._check_unsealed(seal.last_id if seal else 0)
        for name, count in self._evidence.passed.items():
            setattr(self._report, name, count)
        return self._report

    def _read_seal(self) -> Seal | None:
        entry = self._entry
        try:
            seal = read_seal(self._store, entry.number)
        except ProtocolError as error:
            self._note(None, f"the seal is broken: {error}")
            return None
        if seal and seal.run != entry.run:
            self._note(None, "the seal is another run's")
            return None
        if entry.result is None:
            self._note(None, "the run has not ended, so it is not sealed yet")
        elif seal is None:
            self._note(None, "the run has no seal")
        else:
            for column, sealed in (("spec", seal.spec), ("result", seal.result)):
                sql = f"SELECT {column} FROM runs WHERE number = ?"
                if hashlib.sha256(self._store.query(sql, entry.number)[0][0]).digest() != sealed:
                    self._note(None, f"the run's {column} is altered")
        return seal

    def _check_stretch(self, stretch: Stretch) -> None:
        number, first, last = self._entry.number, stretch.first, stretch.last
        if stretch_hash(self._store, number, first, last) != stretch.hash:
            self._note(None, f"the digests of spans {first} to {last} are not the sealed ones")
        bounds = span_key(number, first), span_key(number, last)
        digests: dict[int, bytes] = dict(
            self._store.query("SELECT * FROM digests WHERE key BETWEEN ? AND ?", *bounds)
        )
        for row in self._store.query("SELECT * FROM spans WHERE key BETWEEN ? AND ?", *bounds):
            sealed = digests.pop(row[0], None)
            if sealed != row_digest(row):
                self._note(row[0], "it was altered" if sealed else "it was added")
            self._check_span(row)
        for key in digests:
            self._note(key, "it was removed")

    def _check_unsealed(self, last_sealed: int) -> None:
        """The spans that no stretch covers, among which is the id 0."""
        number = self._entry.number
        closed = self._seal and self._entry.result
        for (key,) in self._store.query("SELECT key FROM spans WHERE key = ?", span_key(number, 0)):
            self._note(key, "it was added")
        for rows in pages_of(
            self._store, "SELECT * FROM spans", number, STRETCH_SPANS, last_sealed
        ):
            for row in rows:
                if closed:
                    self._note(row[0], "it was added")
                self._check_span(row)

    def _check_span(self, row: Row) -> None:
        self._report.spans += 1
        try:
            span = from_row(row)
            for name, value in span.payloads.items():
                if isinstance(value, str) and not self._is_intact(value):
                    raise ProtocolError(f"the text of its {name} is altered or missing")
            self._evidence.check(span)
        except Absent:
            # If it was ever sealed, its removal is named in its own place.
            self._report.unchecked += 1
        except ProtocolError as error:
            self._note(row[0], str(error))
        except DAMAGE:
            self._note(row[0], "it, or a span or text that it rests on, cannot be read")

    def _note(self, key: int | None, why: str) -> None:
        report = self._report
        report.intact = False
        if len(report.problems) < MAX_PROBLEMS:
            report.problems.append(Problem(None if key is None else split_key(key)[1], why))
        else:
            report.more_problems += 1
