"""Follows a claimed reply through the model, to see where the model would have written otherwise.

A reply arrives as text, and a model does not always spell text in the tokens that the tokenizer
would choose. So where it prefers another token that spells the same text, that one is followed.
"""

from collections.abc import Generator

from frlm_protocol.calls import Failure, Kind, Usage
from frlm_worker.models.backend import Score
from frlm_worker.models.inprocess.arrays import Floats
from frlm_worker.models.inprocess.grammar import Grammar
from frlm_worker.models.local.chat import Chat
from frlm_worker.models.local.query import Query

BLOCK_TOKENS = 64  # each takes a row as wide as the vocabulary
NEAR_TIE_NATS = 0.25  # within this, the tokenizer's own spelling is the better guess
MAX_GAP_NATS = 20.0  # no rounding comes near it, so reading stops there


def retrace(
    chat: Chat, prompt: list[int], text: str, stops: list[int], grammar: Grammar | None, cap: int
) -> Generator[Query, Floats, Score | Failure]:
    """The end mark is scored too, so a reply that was cut off shows."""
    ahead = chat.encode_text(text)
    usage = Usage(len(prompt) + len(ahead))
    read: list[int] = []
    largest = 0.0
    while len(read) < cap:
        block = ahead[: min(BLOCK_TOKENS, cap - len(read) - 1)]
        for row in (yield Query(prompt + read + block, len(block) + 1)):
            scores = grammar.restrict(row) if grammar else row
            best = int(scores.argmax())
            token = ahead.pop(0) if ahead else max(stops, key=scores.__getitem__)
            gap = float(scores[best]) - float(scores[token])
            rest = None
            if gap > NEAR_TIE_NATS and best not in stops:
                rest = _rest_after(chat.decode([*read, best]), text)
            if rest is not None:
                token, gap, ahead = best, 0, chat.encode_text(rest)
            largest = max(largest, gap)
            read.append(token)
            if largest >= MAX_GAP_NATS or token in stops:
                return Score(min(largest, MAX_GAP_NATS), usage)
            if grammar and not grammar.take(token):
                return Failure(
                    Kind.INVALID, "the answer could not be followed in its schema", usage
                )
            if grammar and grammar.complete:
                return Score(largest, usage)
            if rest is not None:
                break  # the remaining rows follow from the other spelling
    return Failure(Kind.CUT_SHORT, f"the answer did not end within {cap:,} tokens", usage)


def _rest_after(written: str, text: str) -> str | None:
    """What remains of the text, if it begins so. A reply has lost its outer whitespace."""
    if text.startswith(written := written.lstrip()):
        return text[len(written) :]
    return "" if written.rstrip() == text else None
