"""Gives a label to each row of the tables, or else to each line, and counts them.

The question is the instruction. With `--gold`, the labels are scored against that column.
"""

import random
import re
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from frlm.env import (
    FINAL,
    Fragment,
    Future,
    Row,
    add_gap,
    arguments,
    emit,
    files,
    grep,
    query,
    rows,
    submit,
    table_columns,
)

ROWS_IN_FLIGHT = 50_000
MAX_GOLD_LABELS = 100
BLANK_CHARS = 2**20  # a file that starts with so much space is taken to be empty
WORKBOOK_PART = re.compile(r"(?i)\.(xls[xm]?|ods)#")

column, gold = arguments["column"], arguments["gold"]


def lines() -> list[Row]:
    try:
        found = grep(r"\S")
    except ValueError as error:
        if "has a line of over" in str(error):
            raise SystemExit(f"{str(error).rpartition(';')[0]}; split it into lines") from None
        raise SystemExit(
            "there are too many lines to hold; name fewer files, or save them as CSV or JSON Lines"
        ) from None
    chosen = random.sample(range(len(found)), min(arguments["sample"] or len(found), len(found)))
    records = []
    for line in (found[index] for index in sorted(chosen)):
        records.append(Row(file=line.file, line=str(line.lines[0]), text=line.text))
        records[-1].file, records[-1].lines = line.file, line.lines
    return records


def gold_labels(records: Sequence[Row]) -> dict[str, str]:
    values = {value.casefold(): value for row in records if (value := row.get(gold, "").strip())}
    if not 2 <= len(values) <= MAX_GOLD_LABELS:
        raise SystemExit(f"{gold!r} has {len(values):,} distinct values; give --labels")
    return dict.fromkeys(sorted(values.values()), "")


def lacks_column(row: Row) -> bool:
    return bool(column) and column not in row


def text_of(row: Row) -> str:
    if column:
        return row.get(column, "").strip()
    shown = {name: cell.strip() for name, cell in row.items() if name != gold}
    if len(shown) == 1:
        return shown.popitem()[1]
    return "\n".join(f"{name}: {cell}" for name, cell in shown.items() if cell)


def asked(
    records: Sequence[Row], labels: Mapping[str, str]
) -> Iterator[tuple[Row, Future[str] | None]]:
    """Each row with its sub-query, in order, while those of later rows are under way."""
    # All rows share the prompt, which comes first, so a model's cache reads it only once.
    prompt = "\n".join([query, *(f"{name}: {means}" for name, means in labels.items() if means)])
    waiting: deque[tuple[Row, Future[str] | None]] = deque()
    for row in records:
        text = Fragment(text_of(row), "", row.file, row.lines)
        waiting.append((row, submit(prompt, text, labels=list(labels)) if text else None))
        if len(waiting) == ROWS_IN_FLIGHT:
            yield waiting.popleft()
    yield from waiting


def unused(name: str, columns: Mapping[str, str]) -> str:
    taken = name in map(str.casefold, columns)
    return unused(f"frlm_{name}", columns) if taken else name


def scores(pairs: Counter[tuple[str, str]], labels: Mapping[str, str]) -> dict[str, Any]:
    """`pairs` counts the rows by their gold label and the label that they were given."""

    def share(part: int, whole: int) -> float | None:
        return round(part / whole, 4) if whole else None

    expected, given = Counter[str](), Counter[str]()
    for (right, label), count in pairs.items():
        expected[right] += count
        given[label] += count
    by_label = {
        label: {
            "gold": expected[label],
            "precision": share(pairs[label, label], given[label]),
            "recall": share(pairs[label, label], expected[label]),
        }
        for label in [*labels, *expected]
    }
    correct = sum(pairs[label, label] for label in labels)
    accuracy = share(correct, pairs.total())
    return {"accuracy": accuracy, "scored": pairs.total(), "by_label": by_label}


def name_what_is_left_out() -> None:
    for name in files:
        if name not in tables and WORKBOOK_PART.search(name):
            print(f"{name} is not a table, and is left out")  # notes; any other cause is a gap
        elif name not in tables and files[name][:BLANK_CHARS].strip():
            add_gap(name, "it is not a table, so it has no rows; label it alone, or --exclude it")
    for name, count in Counter(row.file for row in records if lacks_column(row)).items():
        why = f"it has no column {column!r}; rename one of: {', '.join(tables[name])}"
        add_gap(name, why, count)


records, tables = rows(), table_columns()
if tables or any(re.search(r"(?i)\.(csv|tsv|xls[xm]?|ods|jsonl)\b", name) for name in files):
    name_what_is_left_out()
else:
    records, column = lines(), "text"
by_file = Counter(row.file for row in records)
if len(by_file) > 1:  # a sheet of look-up values is a table too
    name, least = by_file.most_common()[-1]
    print(f"The rows come from {len(by_file):,} files or sheets; {name} has the fewest, {least:,}")

labels = arguments["labels"] or gold_labels(records)
spelling = {label.casefold(): label for label in labels}
blank = {name: "" for row in records for name in row}
added = [unused(name, blank) for name in ("label", "status", "worker")]
counts = dict.fromkeys(labels, 0)
unlabelled = {"empty": 0, "failed": 0}
pairs = Counter[tuple[str, str]]()

for row, future in asked(records, labels):
    if lacks_column(row):
        unlabelled["failed"] += 1
        outcome = ["", "failed: no_column", ""]
    elif future is None:
        unlabelled["empty"] += 1
        outcome = ["", "empty", ""]
    elif failure := future.exception():
        unlabelled["failed"] += 1
        outcome = ["", f"failed: {failure.kind}", ""]
    else:
        label = future.result()
        counts[label] += 1
        outcome = [label, "ok", getattr(label, "worker", "")]
        if right := row.get(gold, "").strip():
            pairs[spelling.get(right.casefold(), right), label] += 1
    emit(blank | row | dict(zip(added, outcome, strict=True)))

totals = {"rows": len(records), "counts": counts, **unlabelled}
FINAL(totals | scores(pairs, labels) if gold else totals)
