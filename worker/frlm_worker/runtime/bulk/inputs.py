"""The run's rows as the built-in programs read them, and as they write them back."""

import random
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from frlm_protocol.columns import shared_columns
from frlm_protocol.contexts import Gap
from frlm_worker.runtime.bulk.embedded import is_embedded
from frlm_worker.runtime.bulk.items import prose_columns, text_of
from frlm_worker.runtime.bulk.results import EMBEDDED
from frlm_worker.runtime.matching import collected, matching_lines
from frlm_worker.runtime.session import current
from frlm_worker.runtime.tables import Row, read_rows
from frlm_worker.runtime.texts import Files
from frlm_worker.runtime.values import Failed

_BLANK_CHARS = 2**20  # a file that starts with so much space is taken to be empty
_WORKBOOK_PART = re.compile(r"(?i)\.(xls[xm]?|ods)#")
_TABLE_NAME = re.compile(r"(?i)\.(csv|tsv|xls[xm]?|ods|jsonl)\b")
_NO_COLUMN = Failed("no_column", "its table lacks the column that --column names")


class InputTable(Sequence[Row]):
    """The rows of the run's tables, or else its lines. Whatever is left out becomes a gap."""

    def __init__(self) -> None:
        session = current()
        documents, arguments = session.documents, session.opened.arguments
        self._column, self._gold = arguments.column, arguments.gold
        self._has_judges = bool(arguments.fidelity or arguments.escalate)
        self._add_gap = session.added_gaps.add
        listed = documents.listed
        tables = {listed[index].name: names for index, names in shared_columns(listed).items()}
        if tables or any(_TABLE_NAME.search(each.name) for each in listed):
            self._rows = read_rows(documents, arguments.sample, session.opened.seed, self._add_gap)
            self._name_other_files(Files(documents), tables)
        else:
            self._rows, self._column = _lines(arguments.sample), "text"
        self._blank: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._length = self._survey(tables)
        self._read = self._blank.keys() - {self._gold}
        # Rows with the same region or status would seem alike to the embedded models.
        if (
            not self._column
            and len(self._read) > 1
            and len({*map(frozenset, tables.values())}) == 1
        ):
            prose = [name for name in prose_columns(self._rows) if name in self._read]
            if 0 < len(prose) < len(self._read) and is_embedded(None):
                print(f"Only {', '.join(map(repr, prose))} is read; --column chooses another.")
                self._read = set(prose)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Row]:
        return iter(self._rows)

    def __getitem__(self, at: Any) -> Any:
        return self._rows[at]

    def text(self, row: Row) -> Any:
        """What a model reads of a row: `--column`, or else all but `--gold`. It suits `key=`."""
        if self._column:
            return row[self._column].strip() if self._column in row else _NO_COLUMN
        return text_of({name: cell for name, cell in row.items() if name in self._read})

    def emit(self, row: Row, added: Mapping[str, object]) -> None:
        """Emits the row with more columns. One whose name is taken gets the prefix `frlm_`."""
        current().emit(self._blank | row | {self._unused(n): value for n, value in added.items()})

    def emit_label(self, row: Row, column: str, label: Any) -> None:
        """Emits the row with its label or its failure, and with who gave that."""
        status = "unsure" if getattr(label, "is_unsure", False) else "ok"
        if isinstance(label, Failed):
            status = "empty" if label.kind == "empty" else f"failed: {label.kind}"
        added = {
            column: label or "",
            "status": status,
            "worker": getattr(label, "worker", "") or "",
        }
        self.emit(row, added | self.judge_of(label))

    def judge_of(self, label: Any) -> dict[str, object]:
        """Its `confidence` if that is known, and `by` in a run where several models may label."""
        by, confidence = getattr(label, "by", ""), getattr(label, "confidence", None)
        if self._has_judges:
            return {"by": by, "confidence": confidence}
        return {"confidence": confidence} if by == EMBEDDED and confidence else {}

    def _unused(self, name: str) -> str:
        if name not in self._names:
            is_taken = name.casefold() in map(str.casefold, self._blank)
            self._names[name] = self._unused(f"frlm_{name}") if is_taken else name
        return self._names[name]

    def _name_other_files(self, files: Files, tables: Mapping[str, object]) -> None:
        for name in files:
            if name not in tables and _WORKBOOK_PART.search(name):
                print(f"{name} is not a table, and is left out")  # notes; any other cause is a gap
            elif name not in tables and files[name][:_BLANK_CHARS].strip():
                why = "it is not a table, so it has no rows; label it alone, or --exclude it"
                self._add_gap(Gap(name, why))

    def _survey(self, tables: Mapping[str, Sequence[str]]) -> int:
        by_file, lacking = Counter[str](), Counter[str]()
        for row in self._rows:
            by_file[row.file] += 1
            if not row.keys() <= self._blank.keys():
                self._blank |= dict.fromkeys(row, "")
            if self._column and self._column not in row:
                lacking[row.file] += 1
        for name, count in lacking.items():
            why = f"it has no column {self._column!r}; rename one of: {', '.join(tables[name])}"
            self._add_gap(Gap(name, why, count))
        if len(by_file) > 1:  # a sheet of look-up values is a table too
            name, least = by_file.most_common()[-1]
            sources = f"The rows come from {len(by_file):,} files or sheets"
            print(f"{sources}; {name} has the fewest, {least:,}")
        return by_file.total()


def _lines(sample: int | None) -> Sequence[Row]:
    documents = current().documents
    try:
        found = collected(matching_lines(documents, range(len(documents.listed)), r"\S"), None)
    except ValueError as error:
        if "has a line of over" in str(error):
            raise SystemExit(f"{str(error).rpartition(';')[0]}; split it into lines") from None
        raise SystemExit(
            "there are too many lines to hold; name fewer files, or save them as CSV or JSON Lines"
        ) from None
    chosen = random.sample(range(len(found)), min(sample or len(found), len(found)))
    rows = []
    for line in (found[index] for index in sorted(chosen)):
        rows.append(Row(file=line.file, line=str(line.lines[0]), text=line.text))
        rows[-1].file, rows[-1].lines = line.file, line.lines
    return rows
