"""Splits a table's text into records, for `rows()` and for whatever counts or samples them."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from frlm_protocol.contexts import Table
from frlm_protocol.patterns import deferred

MAX_CELL_CHARS = 2**31 - 1
MAX_OPEN_QUOTE_CHARS = 64 * 2**20  # a cell of several lines that is longer never closed its quote

_FENCE = deferred(r"\s*```\w*\s*")
_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
# A string, then what Python and people write although JSON forbids it.
_LOOSE_JSON = deferred(
    rb'("(?:[^"\\]++|\\.)*+"?)|(NaN|-?Infinity)|,(?=\s*+(?:[}\]]|\Z))', re.DOTALL
)
# A pair of surrogates or another escape, then half of a pair, as is left of a cut emoji.
_HALF_PAIR = deferred(rb"(?i)(\\ud[89ab]..\\ud[c-f]..|\\[^u])|\\ud[89a-f][0-9a-f]{2}", re.DOTALL)


class Record(NamedTuple):
    cells: list[str]
    first: int  # its first line and its last, counted from 0
    last: int
    has_stray_quote: bool = False  # one that opens a cell and does not close it
    follows_stray_quote: bool = False  # it may have been meant as part of that cell


def lines_of(blocks: Iterable[bytes]) -> Iterator[str]:
    """With their ends, which a cell of several lines keeps."""
    held: list[bytes] = []
    for block in blocks:
        held.append(block)
        if b"\n" in block or b"\r" in block:
            *whole, rest = b"".join(held).splitlines(keepends=True)
            held = [rest]
            yield from (line.decode(errors="replace") for line in whole)
    for line in b"".join(held).splitlines(keepends=True):
        yield line.decode(errors="replace")


def is_record(cells: Iterable[str]) -> bool:
    """An empty row is none, and nor is the Markdown fence around a pasted table."""
    text = "".join(cells).strip()
    return bool(text) and not (text[0] == "`" and _FENCE.fullmatch(text))


def is_json_record(line: str) -> bool:
    """A comment is none, and nor are the brackets of an array with an object on each line."""
    text = line.strip()
    return is_record([text]) and text not in ("[", "]") and not text.startswith(("#", "//"))


def json_fields(line: bytes) -> dict[str, msgspec.Raw] | None:
    """An object's values, each as it was written. None if the line holds no object."""
    for read in (bytes, strict_json):
        try:
            return _OBJECT.decode(read(line))
        except (ValueError, RecursionError):
            continue
    return None


def strict_json(text: bytes) -> bytes:
    """Quotes NaN and Infinity, drops trailing commas, and replaces half a surrogate pair."""
    text = _HALF_PAIR.sub(lambda found: found[1] or rb"\ufffd", text)
    return _LOOSE_JSON.sub(lambda found: b'"%s"' % found[2] if found[2] else found[1] or b"", text)


def delimited(lines: Iterable[str], table: Table) -> Iterator[Record]:
    """Every row, empty ones too. A quote that is never closed is part of its cell's text."""
    assert table.delimiter
    csv.field_size_limit(MAX_CELL_CHARS)
    source = _Lines(lines)
    reader = csv.reader(
        source, delimiter=table.delimiter, skipinitialspace=table.is_padded, strict=table.is_checked
    )
    space_after_quote = re.compile(rf'(?<=") +(?=[{re.escape(table.delimiter)}\r\n]|\Z)')
    at = 0
    while True:
        held = source.start_record()
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            if (last := space_after_quote.sub("", held[-1])) != held[-1]:
                source.put_back([*held[:-1], last])
                continue
            # The last line may start a sound record of several lines, and is tried afresh.
            single = held[:-1] or held
            source.put_back(held[len(single) :])
            for number, line in enumerate(single):
                yield Record(_cells_of_line(line, table), at, at, not number, bool(number))
                at += 1
            continue
        cells = [cell.strip(" ") for cell in cells] if table.is_padded else cells
        yield Record(cells, at, at + len(held) - 1)
        at += len(held)


class _Lines:
    """Keeps the lines of the record that is being read, so that they can be read again."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._lines = iter(lines)
        self._again: deque[str] = deque()
        self._held: list[str] = []
        self._chars = 0

    def start_record(self) -> list[str]:
        self._held, self._chars = [], 0
        return self._held

    def put_back(self, lines: list[str]) -> None:
        self._again.extendleft(reversed(lines))

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        if self._chars > MAX_OPEN_QUOTE_CHARS:
            raise csv.Error
        line = self._again.popleft() if self._again else next(self._lines)
        self._held.append(line)
        self._chars += len(line)
        return line


def _cells_of_line(line: str, table: Table) -> list[str]:
    """A quote is markup only where a pair of them encloses a whole cell."""
    delimiter = re.escape(table.delimiter or "")
    quoted = rf'{" *" * table.is_padded}"((?:[^"]++|"")*+)" *(?={delimiter})'
    cell = re.compile(rf"(?:{quoted}|([^{delimiter}]*+)){delimiter}")
    found = cell.findall(line.rstrip("\r\n") + (table.delimiter or ""))
    cells = [inside.replace('""', '"') or plain for inside, plain in found]
    return [each.strip(" ") for each in cells] if table.is_padded else cells
