"""`--examples`: labelled rows, read as any other table is, and sent with the run."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, cast

from msgspec.structs import replace

from frlm_conductor.contexts.context import Context
from frlm_conductor.contexts.gather import gather
from frlm_protocol.columns import shared_columns
from frlm_protocol.contexts import Gap, Manifest
from frlm_protocol.errors import UsageError
from frlm_protocol.runs import Arguments
from frlm_traces.staging import Staging

MAX_EXAMPLES = 10_000
MAX_BYTES = 4 * 2**20
MAX_FILE_BYTES = 64 * 2**20

Pairs = list[tuple[str, str]]


def with_examples(
    arguments: Arguments, given: Any, inputs: Manifest, staging: Staging, encoding: str | None
) -> Arguments:
    """`given` is a file, or (text, label) pairs."""
    if isinstance(given, str | os.PathLike):
        manifest = gather([os.fspath(given)], staging.blobs, encoding=encoding)
        pairs = _read(Context(manifest, staging), Path(given).name, arguments, inputs)
    else:
        pairs = _listed(given)
    if not (pairs := [(text, label) for text, label in pairs if text and label]):
        raise UsageError("--examples has no row with both a text and a label; fill some in")
    size_bytes = sum(len(f"{text}{label}".encode(errors="replace")) for text, label in pairs)
    if len(pairs) > MAX_EXAMPLES or size_bytes > MAX_BYTES:
        raise UsageError(
            f"--examples has {len(pairs):,} rows and {size_bytes:,} bytes, the limits "
            f"{MAX_EXAMPLES:,} and {MAX_BYTES:,}; give fewer"
        )
    spellings = {label.casefold(): label for _, label in reversed(pairs)}
    labels = arguments.labels
    if labels and (unknown := spellings.keys() - set(map(str.casefold, labels))):
        raise UsageError(
            f"--examples has the label {spellings[min(unknown)][:80]!r}, which --labels lacks"
        )
    return replace(arguments, examples=tuple(pairs))


def _listed(given: Any) -> Pairs:
    pairs = given.items() if isinstance(given, Mapping) else given
    pairs = list(pairs) if isinstance(pairs, Iterable) else [None]
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise UsageError("examples= takes a file, or a list of (text, label) pairs")
    names = {True: "yes", False: "no"}
    return [
        (str(text).strip(), names[label] if isinstance(label, bool) else str(label).strip())
        for text, label in pairs
    ]


class _Documents:
    """As much of a sandbox's documents as reading rows takes."""

    def __init__(self, context: Context) -> None:
        self.listed = context.manifest.documents
        self._context = context

    def blocks(self, index: int, start: int = 0) -> Iterator[bytes]:
        yield self._context.read(index, start, self.listed[index].size_bytes)


def _read(context: Context, name: str, arguments: Arguments, inputs: Manifest) -> Pairs:
    from frlm_worker.runtime.bulk.items import prose_columns, text_of
    from frlm_worker.runtime.tables import Rows

    def refuse(gap: Gap) -> None:
        raise UsageError(f"--examples cannot be read whole: {gap.what}: {gap.why}")

    for gap in context.manifest.gaps:
        refuse(gap)
    if sum(each.size_bytes for each in context.manifest.documents) > MAX_FILE_BYTES:
        raise UsageError(f"--examples is over {MAX_FILE_BYTES:,} bytes; give fewer rows")
    have = _columns(context.manifest)
    # An earlier run's output has its labels under the first name, if its input had the second.
    wanted = [arguments.gold.casefold()] if arguments.gold else ["frlm_label"]
    if not (label := next((have[each] for each in [*wanted, "label"] if each in have), None)):
        raise UsageError(
            f"--examples needs a table with a column {arguments.gold or 'label'!r}, and {name} has "
            f"{', '.join(map(repr, list(have.values())[:20])) or 'no columns'}"
        )
    others = {key: column for key, column in have.items() if column != label}
    read = [arguments.column.casefold()] if arguments.column else _columns(inputs) or ["text"]
    shown = [others[key] for key in read if key in others] or list(others.values())
    if not shown or (len(shown) > 1 and not others.keys() & set(read)):
        raise UsageError(f"--examples needs the column of text, {next(iter(read))!r}, in {name}")
    rows = list(Rows(cast("Any", _Documents(context)), refuse))
    shown = [column for column in prose_columns(rows) if column in shown] or shown
    return [
        (text_of({each: row.get(each) for each in shown}) or "", row.get(label, "").strip())  # type: ignore[misc]
        for row in rows
    ]


def _columns(manifest: Manifest) -> dict[str, str]:
    tables = shared_columns(manifest.documents).values()
    return {name.casefold(): name for columns in tables for name in columns}
