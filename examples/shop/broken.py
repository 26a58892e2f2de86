"""Finds the tickets that report a broken part, and counts them by city."""

from collections import Counter

from frlm.env import FINAL, emit, llm_filter, rows

broken = llm_filter(rows(), "A part of the bicycle is broken", key=lambda row: row["body"])
for row in broken:
    emit(row)
FINAL(Counter(row["city"] for row in broken))
