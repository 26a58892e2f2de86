"""A run's rows with its user's corrections in place, and those corrections as examples."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from frlm_protocol.runs import RunSpec
from frlm_traces.corrections import Corrected
from frlm_worker.runtime.bulk.items import text_of

Row = dict[str, Any]
_LABEL_COLUMNS = {"classify.py": "label", "themes.py": "theme"}
_OWN = "frlm_"  # before an added column's name, for as long as the input has that name


@dataclass(frozen=True)
class Roles:
    """Which of a table's columns the run added, by their names there."""

    label: str | None = None
    confidence: str | None = None
    status: str | None = None
    by: str | None = None
    editable: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()


def roles_of(spec: RunSpec, columns: list[str]) -> Roles:
    """None are found unless the program is classify, themes or fields."""
    program = spec.top_program.name if spec.top_program else ""
    tables = [each.table.columns for each in spec.manifest.documents if each.table]
    taken = {name.casefold() for names in tables for name in names}

    def added(name: str) -> str | None:
        while name.casefold() in taken:
            name = _OWN + name
        return name if name in columns else None

    if program == "fields.py":
        taken = taken if spec.arguments.column else set()
        names = (spec.arguments.schema or {}).get("properties", ())
        headings = (f"field_{name}" if name in ("file", "status") else name for name in names)
        return Roles(status=added("status"), editable=tuple(filter(None, map(added, headings))))
    if spec.arguments.margin or not (label := added(_LABEL_COLUMNS.get(program, ""))):
        return Roles()
    inputs = tuple(columns[: columns.index(label)]) if tables else ("text",)
    return Roles(label, added("confidence"), added("status"), added("by"), (label,), inputs)


class Corrector:
    """A row whose text is one of the run's examples has that label, so a correction lasts."""

    def __init__(self, spec: RunSpec, roles: Roles, corrected: Corrected) -> None:
        self._roles = roles
        self._corrected = corrected
        self._examples = dict(spec.arguments.examples or ()) if roles.label else {}
        names = [spec.arguments.column] if spec.arguments.column else roles.inputs
        self._read = [name for name in names if name != spec.arguments.gold]

    def values(self, number: int, row: Row) -> dict[str, str]:
        """Those that the user has given for the row."""
        if own := self._corrected.get(number):
            return own
        if self._examples and (label := self._examples.get(self._text(row))):
            return {self._roles.label or "": label}
        return {}

    def apply(self, number: int, row: Row) -> Row:
        """The row with the user's values, marked as theirs and without the model's confidence."""
        if not (values := self.values(number, row)):
            return row
        status = "confirmed" if values.items() <= row.items() else "corrected"
        roles = self._roles
        marks = {roles.status: status, roles.by: "user", roles.confidence: None}
        return row | values | {name: mark for name, mark in marks.items() if name}

    def examples(self, rows: Iterable[Row]) -> list[tuple[str, str]]:
        """Each corrected row's text and label, and then those that the run was given."""
        found = {
            self._text(row): label
            for number, row in enumerate(rows)
            if (label := self._corrected.get(number, {}).get(self._roles.label or ""))
        }
        return [(text, label) for text, label in (found | self._examples | found).items() if text]

    def _text(self, row: Row) -> str:
        return str(text_of({name: row.get(name) for name in self._read}) or "")
