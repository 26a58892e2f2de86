"""`reduce`: merges any number of results, level by level, in groups that fit a model's window."""

from collections.abc import Iterable, Iterator

from frlm_protocol.calls import BYTES_PER_TOKEN, MAX_PROMPT_BYTES, Kind
from frlm_protocol.sessions import Window
from frlm_worker.runtime.arguments import checked_items, checked_model
from frlm_worker.runtime.queries import llm_query, llm_query_batched
from frlm_worker.runtime.session import current
from frlm_worker.runtime.values import Failed, SubQueryError, checked_text, json_text, size_bytes

# Numbers, code and most languages take more tokens than English of the same size.
WINDOW_SHARE = 0.6
MIN_GROUP_BYTES = 64
SEPARATOR = "\n\n---\n\n"


def reduce(results: Iterable[object], prompt: str, *, model: str | None = None) -> str:
    """Merges results into one by asking `prompt` of groups of them, then of those answers.

    A `Failed` is skipped, and a value that is not text is given as JSON. Raises `SubQueryError`
    if nothing is left to merge, or if the answers do not get shorter.
    """
    prompt = checked_text("the prompt", prompt)
    texts = _texts(list(checked_items("results", results)))
    window_tokens = current().channel.look_up(Window(checked_model(model))).tokens
    window_bytes = min(window_tokens * BYTES_PER_TOKEN, MAX_PROMPT_BYTES)
    room_bytes = int(window_bytes * WINDOW_SHARE) - size_bytes(prompt)
    if room_bytes < MIN_GROUP_BYTES:
        raise SubQueryError(
            Kind.TOO_LONG, f"the prompt leaves no room in {window_tokens:,} tokens; shorten it"
        )
    groups = _grouped(texts, room_bytes)
    while len(groups) > 1:
        merged = llm_query_batched([(prompt, group) for group in groups], model=model)
        before, groups = len(groups), _grouped(_texts(list(merged)), room_bytes)
        if len(groups) >= before:
            raise SubQueryError(
                Kind.TOO_LONG,
                f"merging {before:,} groups left {len(groups):,}; ask for shorter answers",
            )
    return llm_query(prompt, groups[0], model=model)


def _texts(results: list[object]) -> list[str]:
    if not results:
        raise ValueError("reduce has no results to merge")
    texts = [
        checked_text("a result", result) if isinstance(result, str) else json_text(result)
        for result in results
        if not isinstance(result, Failed)
    ]
    if not texts and isinstance(first := results[0], Failed):
        raise SubQueryError(first.kind, f"every result to merge has failed: {first.message}")
    return texts


def _grouped(texts: list[str], room_bytes: int) -> list[str]:
    groups: list[list[str]] = [[]]
    used_bytes = 0
    for text in texts:
        for piece in _pieces(text, room_bytes):
            if groups[-1] and used_bytes + size_bytes(piece) > room_bytes:
                groups.append([])
                used_bytes = 0
            groups[-1].append(piece)
            used_bytes += size_bytes(piece) + len(SEPARATOR)
    return [SEPARATOR.join(group) for group in groups]


def _pieces(text: str, room_bytes: int) -> Iterator[str]:
    """All of the text, in pieces that each fit. They part at a line or a word where they can."""
    data, start = text.encode(), 0
    while len(data) - start > room_bytes:
        piece = data[start : start + room_bytes].decode(errors="ignore")  # drops half a character
        half = len(piece) // 2
        piece = piece[: piece.rfind("\n", half) + 1 or piece.rfind(" ", half) + 1 or None]
        yield piece
        start += size_bytes(piece)
    yield data[start:].decode()
