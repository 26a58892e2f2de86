"""The end of a run, for a person: the answer on stdout, and all else on stderr."""

import json
import sys
from collections.abc import Iterator, Sequence

from frlm.cli.figures import as_figures
from frlm.cli.matches import show_matches
from frlm.cli.progress import Display
from frlm.cli.terminal import say, show
from frlm.printable import one_line
from frlm.result import Result, are_matches, place, remarks, totals
from frlm_protocol.contexts import Source

_MAX_LISTED = 20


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
        say(result.error.rstrip() if "\n" in result.error else f"frlm: {result.error}")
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


def _show_answer(result: Result, no_answer: str | None) -> None:
    if are_matches(result.answer):
        show_matches(result.answer)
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
    more = f", and {len(names) - _MAX_LISTED:,} more" if len(names) > _MAX_LISTED else ""
    return (
        f"Text was sent to: {', '.join(one_line(n, 200) for n in list(names)[:_MAX_LISTED])}{more}"
    )


def _summary(result: Result, display: Display) -> str:
    parts = totals(result)
    if display.latest and display.latest.cached:
        parts.append(f"{display.latest.cached:,} from the cache")
    stopped = f", stopped by --{result.stopped_by}" if result.stopped_by else ""
    return (
        f"Run {result.run} {result.status}{stopped}: {', '.join(parts)}, {display.elapsed_s:.1f} s"
    )
