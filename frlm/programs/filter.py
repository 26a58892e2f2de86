"""Keeps the rows of the tables, or else the lines, that fit the query, with all their columns."""

from typing import Any

from frlm.env import FINAL, Row, arguments, input_table, llm_filter, query

MAX_LISTED = 20  # in the answer; `--out` has them all


def record(row: Row, verdict: Any) -> None:
    if verdict == "yes":
        table.emit(row, table.judge_of(verdict))


table = input_table()
kept = llm_filter(table, query, key=table.text, examples=arguments["examples"], each=record)
totals = {"rows": len(table), "kept": len(kept), "failed": len(kept.failed), **kept.figures}
FINAL(totals | {"first": kept[:MAX_LISTED]})
