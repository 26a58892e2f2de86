"""Times the reading of tables, mail and archives at one size and at ten times that.

    python benchmarks/tables.py [--only WORD]

Each file is gathered and then looped over with `rows()`. The figure is processor time, the least
of three tries, with the reader run in this process so that its time is counted.
"""

import argparse
import csv
import io
import json
import sqlite3
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterable
from contextlib import closing, redirect_stderr
from pathlib import Path
from unittest import mock

import xlsxwriter
import xlwt
from arro3.core import Array, DataType, Table
from arro3.io import write_parquet
from msgspec.structs import replace

from frlm_conductor.contexts.folders import Filters
from frlm_conductor.contexts.gather import survey
from frlm_conductor.contexts.loading import Loader
from frlm_conductor.contexts.readers.isolation import Converters
from frlm_protocol.contexts import Document
from frlm_worker.runtime.documents import Documents
from frlm_worker.runtime.tables import Rows

MAX_RATIO = 12
TRIES = 3

Grid = list[list[str]]


def write_csv(path: Path, grid: Grid) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(grid)


def write_open_quotes(path: Path, grid: Grid) -> None:
    path.write_text("".join(",".join(row) + ',"x\n' for row in grid))


def write_jsonl(path: Path, grid: Grid) -> None:
    objects = (dict(zip(grid[0], row, strict=True)) for row in grid[1:])
    path.write_text("".join(json.dumps(each) + "\n" for each in objects))


def write_xlsx(path: Path, grid: Grid) -> None:
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(grid):
            sheet.write_row(number, 0, row)


def write_xls(path: Path, grid: Grid) -> None:
    sheet = (book := xlwt.Workbook()).add_sheet("S")
    for number, row in enumerate(grid):
        for column, cell in enumerate(row):
            sheet.write(number, column, cell)
    book.save(path)


def write_ods(path: Path, grid: Grid) -> None:
    cells = ("".join(f"<t:table-cell><x:p>{c}</x:p></t:table-cell>" for c in row) for row in grid)
    rows = "".join(f"<t:table-row>{each}</t:table-row>" for each in cells)
    space = "urn:oasis:names:tc:opendocument:xmlns"
    with zipfile.ZipFile(path, "w") as package:
        spaces = f'xmlns:t="{space}:table:1.0" xmlns:x="{space}:text:1.0"'
        package.writestr("content.xml", f"<t:table {spaces}>{rows}</t:table>")


def write_parquet_file(path: Path, grid: Grid) -> None:
    columns = {name: Array(rest, DataType.string()) for name, *rest in zip(*grid, strict=True)}
    write_parquet(Table.from_pydict(columns), path)


def write_sqlite(path: Path, grid: Grid) -> None:
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"CREATE TABLE t ({','.join(grid[0])})")
        database.executemany(f"INSERT INTO t VALUES ({','.join('?' * len(grid[0]))})", grid[1:])


def write_mbox(path: Path, grid: Grid) -> None:
    start = "From a@example.com Thu Feb  1 09:00:00 2024\nSubject: Rent\n\n"
    path.write_text("".join(f"{start}{' '.join(row)}\n\n" for row in grid[1:]))


def write_zip(path: Path, grid: Grid) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for number, row in enumerate(grid[1:]):
            archive.writestr(f"{number}.txt", " ".join(row))


# Each with the dimension that grows, and its smaller size in rows, columns and characters a cell.
CASES: list[tuple[str, Callable[[Path, Grid], None], str, tuple[int, int, int]]] = [
    ("t.csv", write_csv, "rows", (10_000, 5, 20)),
    ("t.csv", write_csv, "columns", (50, 1000, 8)),
    ("t.csv", write_csv, "line", (1, 1, 8_000_000)),
    ("quotes.csv", write_open_quotes, "rows", (3000, 5, 20)),
    ("t.jsonl", write_jsonl, "rows", (10_000, 5, 20)),
    ("t.jsonl", write_jsonl, "columns", (50, 1000, 8)),
    ("t.jsonl", write_jsonl, "line", (1, 1, 8_000_000)),
    ("t.txt", write_csv, "rows", (30_000, 5, 20)),
    ("t.txt", write_csv, "line", (1, 1, 8_000_000)),
    ("t.xlsx", write_xlsx, "rows", (1000, 5, 20)),
    ("t.xlsx", write_xlsx, "columns", (5, 1000, 8)),
    ("t.xlsx", write_xlsx, "line", (200, 2, 3000)),
    ("t.xls", write_xls, "rows", (2000, 5, 20)),
    ("t.ods", write_ods, "rows", (1000, 5, 20)),
    ("t.ods", write_ods, "columns", (5, 1000, 8)),
    ("t.parquet", write_parquet_file, "rows", (10_000, 5, 20)),
    ("t.sqlite", write_sqlite, "rows", (10_000, 5, 20)),
    ("t.mbox", write_mbox, "rows", (200, 5, 20)),
    ("t.zip", write_zip, "rows", (500, 5, 20)),
]


def grid_of(rows: int, columns: int, chars: int) -> Grid:
    filler = "lorem ipsum " * (chars // 12 + 1)
    body = [[f"r{row}c{at} {filler}"[:chars] for at in range(columns)] for row in range(rows)]
    return [[f"c{at}" for at in range(columns)], *body]


class InMemory(Documents):
    def __init__(self, documents: list[Document], texts: dict[str, bytes]) -> None:
        self.listed, self._texts = documents, texts

    def blocks(self, index: int, start: int = 0) -> Iterable[bytes]:
        (text := io.BytesIO(self._texts[self.listed[index].name])).seek(start)
        return iter(lambda: text.read(2**19), b"")


def read(path: Path) -> int:
    """How many records the file has, or how many texts if it has no table."""
    texts: dict[str, bytes] = {}

    def keep(document: Document, pieces: Iterable[bytes]) -> Document:
        texts[document.name] = b"".join(pieces)
        return replace(document, path=None, size_bytes=len(texts[document.name]))

    ((_, found),) = survey([str(path)], Filters((), ()), Loader(keep, None))
    documents = [each for each in found if isinstance(each, Document)]
    assert documents == found, found
    return sum(1 for _ in Rows(InMemory(documents, texts), [].append)) or len(documents)


def seconds(name: str, write: Callable[[Path, Grid], None], size: list[int]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, name), grid_of(*size))
        times = []
        for _ in range(TRIES):
            start = time.process_time()
            with redirect_stderr(io.StringIO()):  # where `rows()` tells of stray quotes
                count = read(path)
            times.append(time.process_time() - start)
            assert count == (1 if name == "t.txt" else size[0]), (name, count)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a part of a file's name")
    only, worst = parser.parse_args().only, 0.0
    with mock.patch.object(Converters, "convert", lambda _, kind, data: kind.convert(data)):
        for name, write, grows, size in CASES:
            if only in name:
                larger = list(size)
                larger[["rows", "columns", "line"].index(grows)] *= 10
                small_s, large_s = seconds(name, write, list(size)), seconds(name, write, larger)
                worst = max(worst, ratio := large_s / small_s)
                print(f"{name:11}{grows:8}{small_s:7.3f} s{large_s:8.3f} s{ratio:6.1f} times")
    sys.exit(worst > MAX_RATIO)


if __name__ == "__main__":
    main()
