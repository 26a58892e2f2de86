"""The answer of `extract`, for a person."""

import json
from typing import Any

from frlm.cli.terminal import say, show
from frlm.printable import one_line
from frlm.result import PLACE_AND_QUOTE
from frlm_protocol.plurals import plural

_MAX_CHARS = 2000


def show_matches(answer: dict[str, Any]) -> None:
    for row in answer["matches"]:
        lines = row["lines"] if isinstance(row["lines"], list) else [row["lines"]]
        numbers = "-".join(dict.fromkeys(map(str, lines)))
        where = f", page {row['page']}" if row["page"] else f":{numbers}"
        show(one_line(f"{row['file']}{where}", _MAX_CHARS))
        show(f'  "{one_line(str(row["quote"]), _MAX_CHARS)}"')
        for name, value in row.items():
            if name not in PLACE_AND_QUOTE:
                text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
                show(f"  {one_line(f'{name}: {text}', _MAX_CHARS)}")
        show("")
    show(plural(answer["count"], "match"))
    if answer["unverified"]:
        show(f"{answer['unverified']:,} more unverified: the model's quote is not in the text")
    if answer["count"] > len(answer["matches"]):
        say(f"Only the first {len(answer['matches']):,} are shown; --out writes them all.")
