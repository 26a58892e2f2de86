"""Gives a label to each row of the tables, or else to each line, and counts them.

The question is the instruction. With `--gold`, the labels are scored against that column.
Rows of which the embedded models are unsure are counted apart. If that is all of them,
there are no counts, and some rows are saved for the user to label as `--examples`.
"""

import csv
import io
import random
import re
from collections import Counter, defaultdict
from itertools import chain
from typing import Any

from frlm.env import (
    FINAL,
    Failed,
    Row,
    arguments,
    emit,
    input_table,
    llm_count,
    llm_label,
    query,
    save,
)

MAX_GOLD_LABELS = 100
TO_LABEL = "to-label.csv"
TO_LABEL_EACH = 15  # rows, for each label
TO_LABEL_CHARS = 2000


def gold_labels() -> dict[str, str]:
    """Those of `--gold` and of `--examples`."""
    given = chain((label for _, label in examples), (row.get(gold, "").strip() for row in table))
    values = {value.casefold(): value for value in given if value}
    if not 2 <= len(values) <= MAX_GOLD_LABELS:
        source = repr(gold) if gold else "--examples"
        raise SystemExit(f"{source} has {len(values):,} distinct values; give --labels")
    return dict.fromkeys(sorted(values.values()), "")


def record(row: Row, label: Any) -> None:
    if isinstance(label, Failed):
        unlabelled["empty" if label.kind == "empty" else "failed"] += 1
    else:
        if label.is_unsure:  # a random few of each guess are kept, so that rare labels turn up
            some = [*unsure[label], (random.random(), table.text(row)[:TO_LABEL_CHARS])]
            unsure[label] = sorted(some)[:TO_LABEL_EACH]
        else:
            counts[label] += 1
        if right := row.get(gold, "").strip():
            pairs[spelling.get(right.casefold(), right), label] += 1
    table.emit_label(row, "label", label)


def save_to_label() -> None:
    texts = dict.fromkeys(text for _, text in sorted(chain(*unsure.values())))
    file = io.StringIO()
    # The mark keeps a spreadsheet from running the text as a formula.
    formula = r"^(?=[\t\r\n]|\s*[-=+@\uff1d\uff0b\uff0d\uff20])"
    lines = [(re.sub(formula, "'", text), "") for text in texts]
    csv.writer(file).writerows([("text", "label"), *lines])
    save(TO_LABEL, "\ufeff" + file.getvalue())
    how = "add them to your --examples" if examples else "run again with --examples and that file"
    print(f"Fill in the labels of the {len(lines):,} rows in {TO_LABEL}, and {how}.")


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


table, gold, examples = input_table(), arguments["gold"], arguments["examples"] or ()
labels = arguments["labels"] or gold_labels()

if arguments["margin"]:
    estimates = llm_count(table, query, labels, key=table.text, examples=examples)
    for name, estimate in estimates.items():
        emit({"label": name, **estimate})
    FINAL({"rows": len(table), "estimates": estimates})

spelling = {label.casefold(): label for label in labels}
counts = dict.fromkeys(labels, 0)
unsure = defaultdict[str, list[tuple[float, str]]](list)
unlabelled = {"empty": 0, "failed": 0}
pairs = Counter[tuple[str, str]]()  # rows, by their gold label and the label that they were given

found = llm_label(table, query, labels, key=table.text, examples=examples, each=record)
totals = {"rows": len(table), "counts": counts, **unlabelled, **found.figures}
if unsure and not any(each.confidence != 1 for each in found if each and not each.is_unsure):
    totals["counts"] = None
    save_to_label()
elif "unsure" in totals and "expected_accuracy" not in totals:
    print("The embedded models went by the labels' names. They do better with --examples FILE.")
FINAL(totals | scores() if gold else totals)
