"""The answer of `extract`, for a person."""

import json
from typing import Any

from frlm.cli.terminal import one_line, say, show
from frlm_protocol.plurals import plural

_PLACE_AND_QUOTE = ("file", "page", "lines", "quote")
_MAX_CHARS = 2000


def are_matches(answer: Any) -> bool:
    """By shape, so that a changed copy of the program prints as well."""
    match answer:
        case {"count": int(), "unverified": int(), "matches": list(rows), **rest} if not rest:
            return all(isinstance(row, dict) and row.keys() >= {*_PLACE_AND_QUOTE} for row in rows)
    return False


def show_matches(answer: dict[str, Any]) -> None:
    for row in answer["matches"]:
        lines = row["lines"] if isinstance(row["lines"], list) else [row["lines"]]
        numbers = "-".join(dict.fromkeys(map(str, lines)))
        where = f", page {row['page']}" if row["page"] else f":{numbers}"
        show(one_line(f"{row['file']}{where}", _MAX_CHARS))
        show(f'  "{one_line(str(row["quote"]), _MAX_CHARS)}"')
        for name, value in row.items():
            if name not in _PLACE_AND_QUOTE:
                text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
                show(f"  {one_line(f'{name}: {text}', _MAX_CHARS)}")
        show("")
    show(plural(answer["count"], "match"))
    if answer["unverified"]:
        show(f"{answer['unverified']:,} more unverified: the model's quote is not in the text")
    if answer["count"] > len(answer["matches"]):
        say(f"Only the first {len(answer['matches']):,} are shown; --out writes them all.")
