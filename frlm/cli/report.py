"""The end of a run, for a person: the answer on stdout, and all else on stderr."""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from frlm import programs
from frlm.cli.progress import Display
from frlm.cli.terminal import say, show, table
from frlm.printable import one_line
from frlm.result import PLACE_AND_QUOTE, Result, are_matches, place, remarks, totals
from frlm_protocol.contexts import Source
from frlm_protocol.plurals import first_few, plural

_MAX_LISTED = 20
_MAX_DEPTH = 3
_MAX_CHARS = 2000


def report(
    result: Result, display: Display, no_answer: str | None, *, answer: bool, replayed: bool
) -> None:
    if display.printed:
        say(display.printed.rstrip("\n"))
    if answer:
        _show_answer(result, no_answer)
    for gap in result.gaps[:_MAX_LISTED]:
        say(f"Missing: {one_line(gap.what, 200)}: {one_line(gap.why, 400)}")
    if len(result.gaps) > _MAX_LISTED:
        say(f"… and {len(result.gaps) - _MAX_LISTED:,} more gaps, which --json lists")
    if result.error:
        say(_error_text(result.error))
    if result.sample:
        say(f"This was a random sample of at most {result.sample:,} rows or fragments.")
    for notice in (*remarks(result), *display.notices):
        say(notice)
    if replayed:
        say("This replay sent nothing and cost nothing. As recorded:")
    if result.seen_by:
        say(_seen_by(result))
    say(_summary(result, display))
    if result.stopped_by in ("quota", "team-quota"):
        say(f"Go on after midnight UTC with `frlm resume {result.run}`.")
    elif result.stopped_by:
        say(f"Go on with `frlm resume {result.run} --{result.stopped_by} MORE`.")


def _error_text(error: str) -> str:
    """A built-in program's traceback tells its user nothing about a call that failed."""
    files = set(re.findall(r'(?m)^  File "(.+)", line', error))
    last = error.rstrip().rpartition("\n")[2]
    if files and files <= {f"{name}.py" for name in programs.NAMES}:
        error = last.split(": ", 2)[-1] if last.startswith("SubQueryError: ") else error
    return error.rstrip() if "\n" in error else f"frlm: {error}"


def _show_answer(result: Result, no_answer: str | None) -> None:
    if are_matches(result.answer):
        _show_matches(result.answer)
        return
    prose = isinstance(result.answer, str)
    if sys.stdout.isatty() and (figures := as_figures(result.answer)):
        show(figures)
    elif result.answer is not None:
        show(result.answer if prose else json.dumps(result.answer, indent=2, ensure_ascii=False))
    elif no_answer and result.status != "failed" and not result.error:
        show(no_answer if result.status == "complete" else "No answer in what could be read.")
    elif result.status == "complete":
        say(f"The answer is None. `frlm trace why {result.run}` shows how the program came to it.")
    # Sources follow prose, but stay out of JSON that another program may be reading.
    write = show if prose else say
    if result.sources:
        write("\nSources:")
    for line in source_lines(result.sources, _MAX_LISTED, quote_chars=200):
        write(line)


def source_lines(sources: Sequence[Source], most: int, *, quote_chars: int) -> Iterator[str]:
    for source in sources[:most]:
        quote = f'  "{one_line(source.quote, quote_chars)}"' if source.quote else ""
        yield f"  {place(source)}{quote}"
    if len(sources) > most:
        yield f"  … and {len(sources) - most:,} more, which --json lists"


def _seen_by(result: Result) -> str:
    names = {
        f"{reader.worker} (through {reader.server})" if reader.server else reader.worker: None
        for reader in result.seen_by
    }
    return f"Text was sent to: {first_few([one_line(name, 200) for name in names], _MAX_LISTED)}"


def _summary(result: Result, display: Display) -> str:
    parts = totals(result)
    if display.latest and display.latest.cached:
        parts.append(f"{display.latest.cached:,} from the cache")
    stopped = f", stopped by --{result.stopped_by}" if result.stopped_by else ""
    return (
        f"Run {result.run} {result.status}{stopped}: {', '.join(parts)}, {display.elapsed_s:.1f} s"
    )


def as_figures(answer: object) -> str | None:
    """Lays out an answer that is all counts and shares. None for any other."""
    if not (isinstance(answer, dict) and _depth(answer)):
        return None
    blocks = [_block(name, value) for name, value in answer.items() if isinstance(value, dict)]
    singles = [
        f"{one_line(name, 80)}: {_figure(value)}"
        for name, value in answer.items()
        if not isinstance(value, dict)
    ]
    return "\n\n".join(filter(None, [*blocks, "\n".join(singles)]))


def _depth(value: object, room: int = _MAX_DEPTH) -> int | None:
    """How deep the dicts nest. None unless there are only numbers in them."""
    if not isinstance(value, dict):
        return 0 if value is None or type(value) in (int, float) else None
    depths = {_depth(each, room - 1) for each in value.values()} if room else {None}
    if not depths or None in depths or (len(depths) > 1 and room < _MAX_DEPTH):
        return None
    return 1 + max(depth or 0 for depth in depths)


def _block(name: str, figures: dict[str, Any]) -> str:
    rows = {key: row if isinstance(row, dict) else {"": row} for key, row in figures.items()}
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines = [[key, *(_figure(row.get(column)) for column in columns)] for key, row in rows.items()]
    return table([one_line(title, 80) for title in (name, *columns)], lines)


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:,}"


def _show_matches(answer: dict[str, Any]) -> None:
    """Prints the answer of `extract`: each match with its place and quote."""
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
