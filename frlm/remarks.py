"""What a person should know of a result beside its answer and gaps, the same wherever it shows."""

from collections.abc import Iterator, Mapping

from frlm.cli.matches import are_matches
from frlm.cli.terminal import one_line
from frlm.result import Result
from frlm_protocol.plurals import plural

_MAX_NAMED = 10


def remarks(result: Result) -> Iterator[str]:
    """Each is one line, with any name in it made safe to print."""
    if result.skipped:
        count = len(result.skipped)
        what = "1 file or folder" if count == 1 else f"{count:,} files or folders"
        yield f"Skipped {what}; `frlm inspect PATH` says which, and why."
    unread = [skip for skip in result.skipped if skip.may_hold_answer]
    if unread and _found_nothing(result):
        names = [f"{one_line(skip.what, 200)} ({one_line(skip.why, 100)})" for skip in unread]
        yield (
            f"The answer may be in what was skipped: {_listed(names)}. Name an ignored file as a "
            "path to have it read. Convert a picture or another binary file to text first."
        )
    if result.blanked:
        yield f"Blanked {plural(result.blanked, 'secret')} before the text was read."
    if len(result.answered_by) > 1:
        yield f"Several models answered: {_counted(result.answered_by)}."
    if result.unaudited:
        yield (
            f"Nobody could audit these untrusted workers: {_counted(result.unaudited)}. "
            "A validator, or a trusted worker, with the same model would allow it."
        )


def _found_nothing(result: Result) -> bool:
    answer = result.answer["count"] or None if are_matches(result.answer) else result.answer
    return answer in (None, []) and not result.error


def _counted(answers: Mapping[str, int]) -> str:
    ranked = sorted(answers.items(), key=lambda pair: -pair[1])
    return _listed([f"{one_line(name, 200)} ({plural(count, 'answer')})" for name, count in ranked])


def _listed(items: list[str]) -> str:
    more = f", and {len(items) - _MAX_NAMED:,} more" if len(items) > _MAX_NAMED else ""
    return ", ".join(items[:_MAX_NAMED]) + more
