"""Gives a label to each row of the tables, or else to each line, and counts them.

The question is the instruction. With `--gold`, the labels are scored against that column.
"""

from collections import Counter
from typing import Any

from frlm.env import FINAL, Failed, Row, arguments, emit, input_table, llm_count, llm_label, query

MAX_GOLD_LABELS = 100


def gold_labels() -> dict[str, str]:
    values = {value.casefold(): value for row in table if (value := row.get(gold, "").strip())}
    if not 2 <= len(values) <= MAX_GOLD_LABELS:
        raise SystemExit(f"{gold!r} has {len(values):,} distinct values; give --labels")
    return dict.fromkeys(sorted(values.values()), "")


def record(row: Row, label: Any) -> None:
    if isinstance(label, Failed):
        unlabelled["empty" if label.kind == "empty" else "failed"] += 1
    else:
        counts[label] += 1
        if right := row.get(gold, "").strip():
            pairs[spelling.get(right.casefold(), right), label] += 1
    table.emit_label(row, "label", label)


def scores() -> dict[str, Any]:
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


table, gold = input_table(), arguments["gold"]
labels = arguments["labels"] or gold_labels()

if arguments["margin"]:
    estimates = llm_count(table, query, labels, key=table.text)
    for name, estimate in estimates.items():
        emit({"label": name, **estimate})
    FINAL({"rows": len(table), "estimates": estimates})

spelling = {label.casefold(): label for label in labels}
counts = dict.fromkeys(labels, 0)
unlabelled = {"empty": 0, "failed": 0}
pairs = Counter[tuple[str, str]]()  # rows, by their gold label and the label that they were given

found = llm_label(table, query, labels, key=table.text, each=record)
totals = {"rows": len(table), "counts": counts, **unlabelled, **found.figures}
FINAL(totals | scores() if gold else totals)
