"""Fills in the fields of `--schema` for each document, with the quote that supports each value.

With `--column`, each row of the tables is a document.
"""

import random
from collections import Counter
from itertools import groupby
from typing import Any

from frlm.env import (
    FINAL,
    Failed,
    arguments,
    chunks,
    emit,
    files,
    input_table,
    llm_extract,
    query,
)

MAX_LISTED = 100  # in the answer; `--out` has them all
RESERVED = ("file", "status")


def place(found: dict[str, Any]) -> str:
    first, last = found["lines"]
    lines = f"line {first}" if first == last else f"lines {first} to {last}"
    return f"page {found['page']}" if found["page"] else lines


def columns(record: Any) -> dict[str, Any]:
    """Each field's value, then each one's quote and place, then the status."""
    values, proofs, conflicts = {}, {}, []
    for name, heading in headings.items():
        found = (record[name] if record else None) or {}
        each = found.get("conflict") or found.get("parts") or ([found] if found else [])
        values[heading] = found.get("value")
        proofs[f"{heading} quote"] = " | ".join(one["quote"] for one in each) or None
        proofs[f"{heading} place"] = " | ".join(map(place, each)) or None
        if "conflict" in found:
            conflicts.append(f"{name} is {' or '.join(str(one['value']) for one in each)}")
    status = f"conflict: {'; '.join(conflicts)}" if conflicts else "ok"
    if isinstance(record, Failed):
        status = "empty" if record.kind == "empty" else f"failed: {record.kind}"
    statuses[status.partition(":")[0]] += 1
    return values | proofs | {"status": status}


schema, statuses, listed = arguments["schema"], Counter[str](), []
headings = {name: f"field_{name}" if name in RESERVED else name for name in schema["properties"]}
if arguments["column"]:
    table = input_table()
    for row, record in zip(table, llm_extract(table, schema, query, key=table.text), strict=True):
        table.emit(row, added := columns(record))
        listed.append({"file": row.file, **added})
else:
    names = list(files)
    if arguments["sample"]:  # whole documents, where chunks() would give parts of them
        chosen = set(random.sample(names, min(arguments["sample"], len(names))))
        names = [name for name in names if name in chosen]
    by_file = groupby(chunks(sample=False), lambda part: part.file)
    wanted: dict[str, object] = dict.fromkeys(names, "")  # an empty file has no fragments
    wanted |= {name: list(parts) for name, parts in by_file if name in wanted}
    for name, record in zip(names, llm_extract(wanted.values(), schema, query), strict=True):
        listed.append({"file": name, **columns(record)})
        emit(listed[-1])
totals = {"documents": len(listed), "conflicts": statuses["conflict"], "failed": statuses["failed"]}
FINAL(totals | {"records": listed[:MAX_LISTED]})
