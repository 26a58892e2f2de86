"""Finds the values and formats that a run's rows had in the user's workbooks.

A program sees each cell as the text that is shown, which may be rounded. So a row is looked up by
its text, and a cell that the program or the user has changed since is not found, and stays text.
"""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from frlm_conductor.contexts.readers import suffix_of
from frlm_conductor.contexts.readers.sheets import WORKBOOKS, Cell, records_in

MAX_INDEXES = 16  # sets of columns that one table's rows are looked up by

Record = Mapping[str, Cell]  # by its column's name, in lower case
Key = tuple[str, ...]


class Originals:
    def __init__(self, inputs: Iterable[str]) -> None:
        """A workbook that is no longer there, or no longer opens, is named in `unread`."""
        self._tables: list[_Table] = []
        self.unread: list[str] = []
        for name in dict.fromkeys(inputs):
            if suffix_of(name) in WORKBOOKS:
                try:
                    self._tables += map(_Table, records_in(Path(name)))
                except Exception:  # parsers raise all sorts for a damaged file
                    self.unread.append(name)

    def find(self, row: Mapping[str, object]) -> dict[str, Cell]:
        """The cells of this row that are numbers, dates, times or truth values."""
        texts = {name.casefold(): text for name, text in row.items() if isinstance(text, str)}
        tables = sorted(self._tables, key=lambda table: -len(table.columns & texts.keys()))
        found = next(filter(None, (table.take(texts) for table in tables)), None)
        if found is None:
            found = {name: cell for each in tables[::-1] for name, cell in each.sure(texts).items()}
        cells = ((name, found.get(name.casefold())) for name in row)
        return {
            name: cell
            for name, cell in cells
            if cell and cell.value is not None and cell.text == row[name]
        }


class _Table:
    def __init__(self, records: Sequence[Record]) -> None:
        self._records = records
        self.columns = {name for record in records for name in record}
        self._indexes: dict[Key, dict[Key, deque[Record]]] = {}
        self._by_text: dict[tuple[str, str], Cell | None] | None = None

    def take(self, texts: Mapping[str, str]) -> Record | None:
        """The record that shows these texts. Those that look alike are given out in turn."""
        names = tuple(name for name in texts if name in self.columns)
        if names not in self._indexes:
            if not names or len(self._indexes) == MAX_INDEXES:
                return None
            index = self._indexes[names] = {}
            for record in self._records:
                key = tuple(record[name].text if name in record else "" for name in names)
                index.setdefault(key, deque()).append(record)
        if not (alike := self._indexes[names].get(tuple(texts[name] for name in names))):
            return None
        alike.rotate(-1)
        return alike[-1]

    def sure(self, texts: Mapping[str, str]) -> dict[str, Cell]:
        """For a row that was changed: the cells whose text stands for one value in their column."""
        if self._by_text is None:
            self._by_text = {}
            for name, cell in (each for record in self._records for each in record.items()):
                known = self._by_text.setdefault((name, cell.text), cell)
                if known and known.value != cell.value:
                    self._by_text[name, cell.text] = None
        found = ((name, self._by_text.get((name, text))) for name, text in texts.items())
        return {name: sure for name, sure in found if sure}
