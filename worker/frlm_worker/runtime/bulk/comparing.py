"""`llm_join` and `llm_rank`, whose sub-queries each show a model several items."""

import random
from collections.abc import Iterable
from typing import Any, TypeVar

from frlm_protocol.contexts import Gap
from frlm_worker.runtime.arguments import checked_count
from frlm_worker.runtime.bulk import tournament
from frlm_worker.runtime.bulk.items import (
    EMPTY,
    Key,
    allow_time,
    answers,
    checked_request,
    checked_share,
    listed,
    quoted,
    text_of,
)
from frlm_worker.runtime.bulk.results import Chosen
from frlm_worker.runtime.session import current
from frlm_worker.runtime.values import Failed, Fragment

MAX_EXHAUSTIVE_PAIRS = 10_000  # by default
MAX_PROVED_PAIRS = 10**7
MAX_SEARCHED_PAIRS = 10**9

_HOLDS = "Does this condition hold of the left and right items below? Condition: {}"
_BEST = "Which of the numbered items below ranks first by this criterion? Criterion: {}"

T = TypeVar("T")
U = TypeVar("U")


def join(
    left: Iterable[T], right: Iterable[U], condition: str, recall: float | None, model: str | None
) -> Chosen[tuple[T, U]]:
    prompt = _HOLDS.format(checked_request("the condition", condition))
    recall = checked_share("recall", recall)
    (lefts, left_texts), (rights, right_texts) = _read(left, "left"), _read(right, "right")
    size, joined = len(lefts) * len(rights), Chosen[tuple[T, U]]()
    if size > (limit := MAX_PROVED_PAIRS if recall else MAX_SEARCHED_PAIRS):
        raise ValueError(f"the join has {size:,} pairs, the limit {limit:,}; split it by a key")

    def pair(number: int) -> tuple[T, U]:
        return lefts[number // len(rights)], rights[number % len(rights)]

    def shown(number: int) -> str:
        one, other = left_texts[number // len(rights)], right_texts[number % len(rights)]
        return _at(one, f"Left: {quoted(one)}\nRight: {quoted(other)}")

    def verdicts(numbers: Any) -> Iterable[Any]:
        found = answers(prompt, map(shown, numbers), labels=["yes", "no"], model=model)
        for number, verdict in zip(numbers, found, strict=True):
            if isinstance(verdict, Failed):
                joined.failed.append((pair(number), verdict))
            yield verdict

    if size <= MAX_EXHAUSTIVE_PAIRS or recall == 1:
        found, unasked = [n for n, said in enumerate(verdicts(range(size))) if said == "yes"], 0
    else:
        allow_time(len(lefts) + len(rights) + size // 1000)
        import numpy as np

        from frlm_worker.runtime.bulk.saving import pairing
        from frlm_worker.runtime.bulk.saving.cascade import FAILED, NO, YES

        def ask(numbers: Any) -> Any:
            codes = {"yes": YES, "no": NO}
            said = [codes.get(each, FAILED) for each in verdicts(numbers.tolist())]
            return np.array(said, int)

        draws = np.random.default_rng(current().opened.seed)
        found, unasked = pairing.join(left_texts, right_texts, ask, recall, draws)
    if unasked and not recall:
        why = "they share few words, and were not asked about; give llm_join recall=0.9, or 1"
        current().added_gaps.add(Gap(f"{unasked:,} of {size:,} pairs", why, unasked))
    joined += map(pair, found)
    joined.figures = {"pairs": size, "asked": size - unasked}
    return joined


def rank(items: Iterable[T], criterion: str, k: int, key: Key, model: str | None) -> Chosen[T]:
    prompt, k = _BEST.format(checked_request("the criterion", criterion)), checked_count("k", k)
    entrants, texts = _read(items, "items", key)
    failures: dict[int, Failed] = {}

    def shown(match: tournament.Match) -> str:
        lines = (f"{number}. {quoted(texts[at])}" for number, at in enumerate(match, 1))
        return _at(texts[match[0]], "\n".join(lines))

    def judge(matches: list[tournament.Match]) -> list[int | None]:
        winners: dict[tournament.Match, int] = {}
        for size in sorted(set(map(len, matches))):
            alike = [match for match in matches if len(match) == size]
            numbers = [str(number) for number in range(1, size + 1)]
            replies = answers(prompt, map(shown, alike), labels=numbers, model=model)
            for match, reply in zip(alike, replies, strict=True):
                if reply:
                    winners[match] = match[int(reply) - 1]
                elif size > 2 or match[0] == match[1]:
                    reply.dismiss()
                else:
                    failures.update(dict.fromkeys(match, reply))
        return [winners.get(match) for match in matches]

    # A model favours some positions, and a sorted table must not gain by that.
    seats = random.Random(current().opened.seed).sample(range(len(texts)), len(texts))
    best, dropped = tournament.best(seats, k, judge)
    ranked = Chosen(entrants[at] for at in best)
    ranked.failed = [(entrants[at], failures[at]) for at in sorted(dropped)]
    return ranked


def _read(items: Iterable[T], name: str, key: Key = None) -> tuple[list[T], list[str]]:
    """The items that have a text, and their texts."""
    kept, texts = [], []
    for item in listed(items, name):
        if isinstance(text := text_of(item, key), str):
            kept.append(item)
            texts.append(text)
        elif text is not EMPTY:
            raise TypeError(f"{name} holds {text!r}; leave failed results out with `if result`")
    return kept, texts


def _at(home: str, text: str) -> str:
    """`text`, with the place of `home` if that has one."""
    if isinstance(home, Fragment):
        return Fragment(text, "", home.file, home.lines, home.page)
    return text
