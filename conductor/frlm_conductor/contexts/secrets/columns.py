"""Blanks a table's columns of passwords and keys, which are known by their names alone."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice, tee

from frlm_protocol import records
from frlm_protocol.contexts import Table
from frlm_protocol.patterns import deferred

_CREDENTIAL = deferred(
    r"""(?ix) (?:.*[_ -])?
    (?: pass(?:word|wd|phrase)(?:[_ ]?(?:hash|digest|salt|value))? | pwd | secret(?:[_ ]?key)?
      | (?:api|private|access)[_ ]?key | (?:api|auth|access|refresh|session|reset)[_ ]?token
      | session_?(?:key|data) )"""
)
# A column such as `has_password` says only whether there is one.
_NO_SECRET = {"", "0", "1", "y", "n", "yes", "no", "true", "false", "none", "null", "n/a", "-"}
_HIDDEN = deferred(r'[^"\s]')


def is_credential_column(name: str) -> bool:
    return bool(_CREDENTIAL.fullmatch(name))


def credential_columns(table: Table | None) -> dict[int, str]:
    """By position. In JSON, each value has its name beside it, and is found by that."""
    names = table.columns if table and table.delimiter else ()
    return {at: name for at, name in enumerate(names) if is_credential_column(name)}


class ColumnBlanker:
    """Blanks one text as it streams by, and counts the cells."""

    def __init__(self, table: Table | None) -> None:
        self.count = 0
        self._table = table
        self._columns = credential_columns(table)

    def blank(self, pieces: Iterable[bytes]) -> Iterable[bytes]:
        return self._records(pieces, self._table) if self._table and self._columns else pieces

    def _records(self, pieces: Iterable[bytes], table: Table) -> Iterator[bytes]:
        delimiter = re.escape(table.delimiter or "")
        quoted = rf'{" *" * table.is_padded}"(?:[^"]++|"")*+" *(?={delimiter}|[\r\n]|\Z)'
        cell = re.compile(rf"({quoted}|[^{delimiter}]*+){delimiter}?")
        lines = records.lines_of(pieces)
        header_bytes = 0
        while header_bytes < table.start and (line := next(lines, "").encode()):
            header_bytes += len(line)
            yield line
        to_split, to_give = tee(lines)
        for record in records.delimited(to_split, table):
            text = "".join(islice(to_give, record.last - record.first + 1))
            for at, found in enumerate(cell.finditer(text)):
                if at in self._columns and _is_secret(found[1], self._columns[at]):
                    self.count += 1
                    mask = _HIDDEN.sub("*", found[1])
                    text = text[: found.start()] + mask + text[found.end(1) :]
            yield text.encode()


def _is_secret(cell: str, column: str) -> bool:
    """A repeated header is none, and nor is what has been blanked already."""
    return cell.strip('*" \r\n').casefold() not in {*_NO_SECRET, column.casefold()}
