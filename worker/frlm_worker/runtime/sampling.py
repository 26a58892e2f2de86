"""`--sample`: a random part, which is the same at every call and in a replay."""

import heapq
import random
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


def sampled(items: Iterable[T], size: int | None, seed: int) -> list[T]:
    """`size` of the items, in their order, with no more than that in memory. None takes all."""
    if size is None:
        return list(items)
    draw = random.Random(seed).random
    chosen = heapq.nsmallest(size, enumerate(items), key=lambda _: draw())
    return [item for _, item in sorted(chosen)]
