"""`/v1/runs/RUN/table`: a run's rows, sorted, filtered, corrected and downloaded."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import Annotated, Any, BinaryIO

from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response

from frlm.http.bodies import parameters
from frlm.http.callers import Caller
from frlm.http.history import download
from frlm.http.replies import Problem, invalid, reply
from frlm.tables import formats
from frlm.tables.corrected import Corrector, Roles, Row, roles_of
from frlm.tables.formats import cell_text
from frlm.tables.originals import Originals
from frlm_protocol.errors import StorageError
from frlm_protocol.runs import RunSpec
from frlm_traces.catalog import Catalog, Entry
from frlm_traces.corrections import correct, read_corrections
from frlm_traces.emitted import Emitted
from frlm_traces.store import Store

MAX_SHOWN_ROWS = 200_000
MAX_SHOWN_BYTES = 32 * 2**20
MAX_CELL_CHARS = 2000


class TableFilter(Struct):
    search: str = ""
    label: str | None = None
    unsure: bool = False
    sort: Annotated[str, Meta(description="A column")] = ""
    descending: bool = False
    offset: Annotated[int, Meta(ge=0)] = 0
    limit: Annotated[int, Meta(ge=0, le=500)] = 50


class TableRow(Struct):
    """Long cells are cut. `was` has what the run gave for each cell that has been corrected."""

    number: int
    cells: dict[str, Any]
    was: dict[str, Any]
    is_corrected: bool  # in this run, and not by one of its examples


class TablePage(Struct):
    """`counts` are by label, with corrections and without `unsure` rows.

    If `is_cut`, only a download has every row.
    """

    columns: list[str]
    label_column: str | None
    confidence_column: str | None
    status_column: str | None
    editable: tuple[str, ...]
    counts: dict[str, int]
    unsure: int
    total: int
    corrected: int
    matching: int
    is_cut: bool
    rows: list[TableRow]


class Correction(Struct, forbid_unknown_fields=True):
    """Rows count from 0. A null `value` takes the correction back."""

    row: Annotated[int, Meta(ge=0, lt=2**62)]
    column: str
    value: Annotated[str, Meta(max_length=10_000)] | None


@dataclass(frozen=True)
class _Table:
    spec: RunSpec
    rows: list[Row]
    columns: list[str]
    roles: Roles
    labels: list[str]
    is_cut: bool


async def show(request: Request, caller: Caller) -> Response:
    entry, asked = _ended(request, caller), parameters(request, TableFilter)
    return reply(await caller.in_thread(_page, caller.store, entry, asked))


async def put_correction(request: Request, caller: Caller) -> Response:
    entry = _ended(request, caller)
    async with caller.front.bodies.read(request, Correction) as asked:
        table = await caller.in_thread(_table, caller.store, entry.run, entry.ended)
    if asked.column not in table.roles.editable or asked.row >= len(table.rows):
        raise invalid("only a label or a field that the run gave can be corrected", "column")
    if table.labels and asked.value not in (None, *table.labels):
        raise invalid(f"{asked.value!r:.80} is not one of the run's labels", "value")
    await caller.in_thread(
        correct, caller.store, entry.number, asked.row, asked.column, asked.value
    )
    return Response(status_code=204)


async def as_csv(request: Request, caller: Caller) -> Response:
    entry = _ended(request, caller)

    def write(file: BinaryIO) -> None:
        columns, lines = _whole(caller.store, entry)
        file.write(formats.csv_header(columns))
        while some := list(islice(lines, 1000)):
            file.write(formats.csv_rows(columns, some))

    return await download(caller, f"{entry.run}.csv", write)


async def as_xlsx(request: Request, caller: Caller) -> Response:
    entry = _ended(request, caller)

    def write(file: BinaryIO) -> None:
        upload = caller.front.uploads.of_run(entry.run)
        originals = Originals(upload.workbooks() if upload else ())
        columns, lines = _whole(caller.store, entry)
        try:
            formats.write_xlsx(file, columns, lines, originals)
        except StorageError as error:  # such as a cell that Excel cannot hold
            raise invalid(str(error)) from None

    return await download(caller, f"{entry.run}.xlsx", write)


def examples_of(store: Store, entry: Entry) -> list[tuple[str, str]]:
    table = _table(store, entry.run, entry.ended)
    corrected = read_corrections(store, entry.number)
    return Corrector(table.spec, table.roles, corrected).examples(table.rows)


def _ended(request: Request, caller: Caller) -> Entry:
    entry = caller.entry(request.path_params["run"])
    if not entry.ended:
        message = f"run {entry.run} has not ended; its events have the rows so far"
        raise Problem(409, "run_is_live", message)
    return entry


def _whole(store: Store, entry: Entry) -> tuple[list[str], Iterator[bytes]]:
    lines = Emitted(store, entry.number).rows
    columns = list(dict.fromkeys(name for line in lines() for name in json.loads(line)))
    spec = Catalog(store).spec(entry.run)
    corrector = Corrector(spec, roles_of(spec, columns), read_corrections(store, entry.number))
    rows = (corrector.apply(number, json.loads(line)) for number, line in enumerate(lines()))
    return columns, (json.dumps(row).encode() for row in rows)


@lru_cache(maxsize=2)
def _table(store: Store, run: str, ended: float | None) -> _Table:
    """`ended` is only for the cache, since a resume changes the rows."""
    entry, spec = Catalog(store).find(run), Catalog(store).spec(run)
    rows: list[Row] = []
    size_bytes, is_cut = 0, False
    for line in Emitted(store, entry.number).rows():
        size_bytes += len(line)
        if is_cut := len(rows) == MAX_SHOWN_ROWS or size_bytes > MAX_SHOWN_BYTES:
            break
        rows.append(json.loads(line))
    columns = list(dict.fromkeys(name for row in rows for name in row))
    roles = roles_of(spec, columns)
    labels: list[str] = []
    if roles.label:
        examples = (label for _, label in spec.arguments.examples or ())
        given = (cell_text(row.get(roles.label)) for row in rows)
        labels = [*filter(None, dict.fromkeys([*(spec.arguments.labels or examples), *given]))]
    return _Table(spec, rows, columns, roles, labels, is_cut)


def _page(store: Store, entry: Entry, asked: TableFilter) -> TablePage:
    table, corrected = _table(store, entry.run, entry.ended), read_corrections(store, entry.number)
    roles, label = table.roles, table.roles.label or ""
    corrector = Corrector(table.spec, roles, corrected)
    rows = [corrector.apply(number, row) for number, row in enumerate(table.rows)]
    # As the program counts them: None stands for a row of which the model is unsure.
    kinds = [
        None if row.get(roles.status or "") == "unsure" else cell_text(row.get(label))
        for row in rows
    ]
    counts = Counter[str | None](dict.fromkeys(table.labels, 0))
    counts.update(kinds if label else ())
    numbers = list(range(len(rows)))
    if asked.unsure or asked.label is not None:
        numbers = [n for n in numbers if kinds[n] == (None if asked.unsure else asked.label)]
    if needle := asked.search.strip().casefold():
        numbers = [
            n for n in numbers if needle in "\n".join(map(cell_text, rows[n].values())).casefold()
        ]
    if asked.sort:
        key = partial(_order, rows, asked.sort)
        numbers.sort(key=key, reverse=asked.descending)
        numbers.sort(key=lambda n: rows[n].get(asked.sort) in (None, ""))  # empty cells last
    page = [
        TableRow(
            n,
            {name: _cut(value) for name, value in rows[n].items()},
            {name: _cut(table.rows[n].get(name)) for name in corrector.values(n, table.rows[n])},
            n in corrected,
        )
        for n in numbers[asked.offset : asked.offset + asked.limit]
    ]
    return TablePage(
        table.columns,
        roles.label,
        roles.confidence,
        roles.status,
        roles.editable,
        {name: count for name, count in counts.items() if name is not None},
        counts[None],
        len(rows),
        len(corrected),
        len(numbers),
        table.is_cut,
        page,
    )


def _order(rows: list[Row], column: str, number: int) -> tuple[int, float, str]:
    """Numbers by their value, whether or not they are held as text, and then the rest."""
    text = cell_text(rows[number].get(column))
    try:
        value = float(text)
    except ValueError:
        return 1, 0, text.casefold()
    return (0, value, "") if value == value else (1, 0, text)


def _cut(value: object) -> object:
    """A float as it is, and the rest as shortened text. Browsers round long integers."""
    if value is None or (isinstance(value, float) and abs(value) < 1e15):
        return value
    text = cell_text(value)
    return text if len(text) <= MAX_CELL_CHARS else f"{text[:MAX_CELL_CHARS]}…"
