"""The functions and classes that a program finds predefined, and may import from `frlm.env`."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, get_args

from frlm_protocol.columns import shared_columns
from frlm_protocol.contexts import MAX_WHOLE_BYTES, Gap
from frlm_protocol.sessions import MAX_SEARCH_CHARS, Buffer, Locate, Ranking, Search
from frlm_worker.runtime.arguments import checked_count, checked_name
from frlm_worker.runtime.bulk import (
    input_table,
    llm_count,
    llm_extract,
    llm_filter,
    llm_group,
    llm_join,
    llm_label,
    llm_rank,
)
from frlm_worker.runtime.chunking import chunks_of
from frlm_worker.runtime.matching import PatternLike, collected, matching_lines
from frlm_worker.runtime.merging import reduce
from frlm_worker.runtime.output import shortened
from frlm_worker.runtime.pictures import Picture, pictures_of
from frlm_worker.runtime.policies import Verdict, verify
from frlm_worker.runtime.queries import (
    Future,
    as_completed,
    call_tool,
    llm_query,
    llm_query_batched,
    rlm_query,
    rlm_query_batched,
    submit,
    swarm_query,
)
from frlm_worker.runtime.saving import save
from frlm_worker.runtime.session import current
from frlm_worker.runtime.shell import shell
from frlm_worker.runtime.tables import Row, read_rows
from frlm_worker.runtime.values import (
    Failed,
    Fragment,
    SubQueryError,
    TooLargeToIndex,
    checked_text,
)
from frlm_worker.runtime.watchdog import CellEnded

__all__ = [
    "FINAL",
    "FINAL_VAR",
    "SHOW_VARS",
    "Failed",
    "Fragment",
    "Future",
    "Picture",
    "Row",
    "SubQueryError",
    "TooLargeToIndex",
    "Verdict",
    "add_gap",
    "as_completed",
    "call_tool",
    "chunks",
    "cite",
    "emit",
    "get_context",
    "grep",
    "input_table",
    "llm_count",
    "llm_extract",
    "llm_filter",
    "llm_group",
    "llm_join",
    "llm_label",
    "llm_query",
    "llm_query_batched",
    "llm_rank",
    "load_fragment",
    "pictures",
    "reduce",
    "rlm_query",
    "rlm_query_batched",
    "rows",
    "save",
    "select_fragments",
    "set_context",
    "shell",
    "submit",
    "swarm_query",
    "table_columns",
    "verify",
]

MAX_PREVIEW_CHARS = 2000


def select_fragments(query: str, k: int = 10, by: Ranking = "keyword") -> list[Fragment]:
    """The `k` fragments that best match the query, best first. There may be fewer.

    `by` is "keyword", "embedding" (by meaning, which needs a worker with that tool) or "both".
    """
    if by not in get_args(Ranking):
        raise ValueError(f'by is {reprlib.repr(by)}, and must be "keyword", "embedding" or "both"')
    query = checked_text("the query", query)
    if len(query) > MAX_SEARCH_CHARS:
        raise ValueError(
            f"the query has {len(query):,} characters, the limit {MAX_SEARCH_CHARS:,}; shorten it"
        )
    if current().documents.is_lazy:
        raise TooLargeToIndex(
            f"the context has {current().documents.size_bytes:,} bytes, and an index holds "
            f"{MAX_WHOLE_BYTES:,}; search it with grep(), or name fewer files"
        )
    found = current().channel.look_up(Search(query, checked_count("k", k), by))
    return current().documents.fragments(found.extents)


def load_fragment(id: str) -> Fragment:
    """The fragment with this `id`. Raises ValueError if there is none."""
    found = current().channel.look_up(Locate(checked_name("a fragment's id", id)))
    return current().documents.fragments(found.extents)[0]


def chunks(max_tokens: int | None = None, *, sample: bool = True) -> Sequence[Fragment]:
    """The whole context in order, in fragments that by default suit the model that reads them.

    A list, unless the context is lazy: then each fragment is read when it is asked for.
    `sample=False` gives all of them under `--sample` too.
    """
    size = None if max_tokens is None else checked_count("max_tokens", max_tokens)
    session, opened = current(), current().opened
    count = opened.arguments.sample if sample else None
    return chunks_of(session.documents, session.channel, size, count, opened.seed)


def grep(pattern: PatternLike, limit: int | None = None) -> list[Fragment]:
    """One fragment for each line in which the regular expression matches. `(?i)` ignores case.

    With `limit`, only the first so many. Raises ValueError if there are too many to hold.
    """
    documents = current().documents
    return collected(matching_lines(documents, range(len(documents.listed)), pattern), limit)


def rows() -> Sequence[Row]:
    """The records of the context's tables, in order, as dicts of text.

    This is a list, unless the tables are large. Then it reads them as it is looped over.
    """
    session, opened = current(), current().opened
    sample = opened.arguments.sample
    return read_rows(session.documents, sample, opened.seed, session.added_gaps.add)


def table_columns() -> dict[str, tuple[str, ...]]:
    """The columns of each file that is a table, by its name, spelt as in `rows()`."""
    listed = current().documents.listed
    return {listed[index].name: columns for index, columns in shared_columns(listed).items()}


def pictures(file: str | None = None) -> list[Picture]:
    """Each image file and each page of a PDF, or those of one file.

    Give one to a sub-query as its fragment, and a model that takes pictures looks at it.
    """
    return pictures_of(current().channel, file)


def emit(row: Mapping[str, object]) -> None:
    """Adds a row to the run's output, which `--out` writes. It is kept if the program crashes."""
    current().emit(row)


def cite(fragment: Fragment, quote: str | None = None) -> None:
    """Adds a source to the answer: the fragment, or the lines of it that hold `quote`.

    Raises ValueError if the quote is not in the fragment. Its case and spacing may differ.
    """
    current().sources.add(fragment, quote, current().documents.listed)


def add_gap(what: str, why: str, count: int = 1) -> None:
    """Names something that the answer leaves out, which makes the run partial."""
    gap = Gap(checked_text("what", what), checked_text("why", why), checked_count("count", count))
    current().added_gaps.add(gap)


def FINAL(value: object) -> NoReturn:
    """Ends the run at once with this answer, which must have a JSON form."""
    session = current()
    session.set_final(value)
    session.watchdog.end_cell()
    session.watchdog.check()
    raise CellEnded


def FINAL_VAR(name: str) -> NoReturn:
    """Ends the run with the value of the global variable that has this name."""
    if not isinstance(name, str):
        raise TypeError("FINAL_VAR takes a variable's name in quotes; FINAL takes a value")
    if name not in current().namespace:
        raise NameError(f"there is no variable {name[:80]!r}. {SHOW_VARS()}")
    FINAL(current().namespace[name])


def SHOW_VARS() -> str:
    """The program's variables, with their types and lengths."""
    described = [f"{name} ({_describe(value)})" for name, value in current().variables().items()]
    return f"Variables: {', '.join(described) or 'none'}"


def _describe(value: object) -> str:
    kind = type(value).__name__
    return f"{kind} of {len(value):,}" if isinstance(value, str | list | dict | set) else kind


def set_context(key: str, value: object) -> None:
    """Keeps a value under a name, and puts a preview of it in the trace."""
    key = checked_name("the key", key)
    preview = shortened(value if isinstance(value, str) else reprlib.repr(value), MAX_PREVIEW_CHARS)
    current().buffers[key] = value
    current().channel.send_when_room(Buffer(key, preview))


def get_context(key: str, default: object = None) -> Any:
    """The value that `set_context` kept under this name, or else `default`."""
    return current().buffers.get(checked_name("the key", key), default)
