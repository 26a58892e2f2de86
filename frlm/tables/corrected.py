"""A run's rows with its user's corrections in place, and those corrections as examples."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from frlm_protocol.runs import RunSpec
from frlm_traces.corrections import Corrected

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
    """Only the built-in programs that give one row for each row or document have any."""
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


def with_corrections(row: Row, values: dict[str, str] | None, roles: Roles) -> Row:
    """The model's confidence is not that of a label which a person gave."""
    if not values:
        return row
    marks = {roles.status: "corrected", roles.by: "user", roles.confidence: None}
    return row | values | {name: mark for name, mark in marks.items() if name}


def corrected_lines(lines: Iterator[bytes], corrected: Corrected, roles: Roles) -> Iterator[bytes]:
    for number, line in enumerate(lines):
        if values := corrected.get(number):
            yield json.dumps(with_corrections(json.loads(line), values, roles)).encode()
        else:
            yield line


def as_examples(
    lines: Iterator[bytes], corrected: Corrected, spec: RunSpec, roles: Roles
) -> list[tuple[str, str]]:
    """Those that the run was given, and the text and label of each row that was corrected."""
    from frlm_worker.runtime.operators.items import text_of

    examples = dict(getattr(spec.arguments, "examples", None) or ())
    read = [spec.arguments.column] if spec.arguments.column else roles.inputs
    for number, line in enumerate(lines):
        if label := corrected.get(number, {}).get(roles.label or ""):
            row = json.loads(line)
            if text := text_of({n: row.get(n) for n in read if n != spec.arguments.gold}):
                examples[str(text)] = label
    return list(examples.items())
