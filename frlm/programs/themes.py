"""Names the themes of the rows, or else of the lines, and gives each row its theme."""

import heapq
import random
from collections import Counter, defaultdict
from typing import Any

from frlm.env import FINAL, Failed, Row, SubQueryError, input_table, llm_group, query

EXAMPLES = 3  # of each theme, chosen at random
EXAMPLE_CHARS = 200


def record(row: Row, theme: Any) -> None:
    if isinstance(theme, Failed):
        unlabelled["empty" if theme.kind == "empty" else "failed"] += 1
    else:
        counts[theme] += 1
        example = random.random(), table.text(row)[:EXAMPLE_CHARS]
        examples[theme] = heapq.nsmallest(EXAMPLES, [*examples[theme], example])
    table.emit_label(row, "theme", theme)


table = input_table()
counts, unlabelled = Counter[str](), {"empty": 0, "failed": 0}
examples = defaultdict[str, list[tuple[float, str]]](list)
try:
    found = llm_group(table, query, key=table.text, each=record)
except SubQueryError as error:
    raise SystemExit(error.message) from None
themes = [
    {
        "name": name,
        "definition": found.definitions[name],
        "count": count,
        "examples": list(dict.fromkeys(text for _, text in examples[name])),
    }
    for name, count in counts.most_common()
]
FINAL({"rows": len(table), "themes": themes, **unlabelled, **found.figures})
