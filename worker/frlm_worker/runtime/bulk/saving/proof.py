"""Proves, from a random sample, how many rows can go unread with at most so many mistakes.

The rows stand in a fixed order, safest first. A sampled row gets the model's answer, so it is no
mistake. The unread rows end just before the first sampled mistake that is over an allowance.

They hold more than `budget` mistakes only if the sample missed the first `budget + 1` unsampled
ones while it found no more than the allowance before them. Each draw from `left` rows hits one of
those with chance `(budget + 1) / left`, whatever came before. So the mistakes found are at least a
sum of independent trials, and the chance that this sum is within the allowance at any look is
worked out exactly. The allowances keep it under `RISK`.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr

from frlm_worker.runtime.bulk.saving.student import Array

RISK = 0.05
_SHARE_SPENT = 0.25  # of the risk that is left, at each look
_GROWTH = 1.4  # of the sample, from one look to the next
_MAX_ALLOWANCE = 2000


class Look(NamedTuple):
    drawn: int
    allowance: int


class Proof(NamedTuple):
    unread: int  # so many rows, from the first, need not be read
    shuffled: Array  # places in random order
    drawn: int  # the first so many of those were read


@lru_cache(64)
def looks(size: int, budget: int) -> tuple[Look, ...]:
    """The sample's sizes at which it is looked at. Past half of the rows, sampling saves little."""
    found: list[Look] = []
    chances, spent, drawn = np.ones(1), 0.0, 0  # of each count of hits, with no look passed yet
    budget = min(budget, size // 2)  # so that even a lax target gets a sample
    if budget + 1 >= size:
        return ()
    target = math.ceil(math.log(RISK * _SHARE_SPENT) / math.log1p(-(budget + 1) / size))
    while target <= size // 2 and (not found or found[-1].allowance < _MAX_ALLOWANCE):
        more, hit = target - drawn, min(1.0, (budget + 1) / (size - drawn))
        counts = np.arange(min(more, int(3 * more * hit) + 30) + 1)
        chances = np.convolve(chances, np.diff(bdtr(counts, more, hit), prepend=0))
        room = RISK * (1 - (1 - _SHARE_SPENT) ** (len(found) + 1)) - spent
        allowance = int(np.searchsorted(np.cumsum(chances), room, side="right")) - 1
        spent += chances[: allowance + 1].sum()
        chances[: allowance + 1] = 0
        found.append(Look(target, allowance))
        drawn, target = target, math.ceil(target * _GROWTH)
    return tuple(look for look in found if look.allowance >= 0)


def forecast(size: int, budget: int, risks: Array) -> tuple[int, int]:
    """The calls that a proof and the rest would take, and the rows before its cut.

    `risks` has each row's chance of being a mistake, in order.
    """
    expected, plans = np.cumsum(risks), [(size, 0)]
    for look in looks(size, budget):
        cut = int(np.searchsorted(expected, (look.allowance + 0.5) * size / look.drawn))
        plans.append((_calls(size, look.drawn, cut), cut))
    return min(plans)


def prove(
    size: int, budget: int, are_mistakes: Callable[[Array], Array], random: np.random.Generator
) -> Proof:
    """`are_mistakes` asks the model about the rows at those places in the order."""
    planned = looks(size, budget)
    shuffled = random.choice(size, planned[-1].drawn if planned else 0, replace=False)
    mistakes, drawn, cut = np.zeros(0, int), 0, 0

    def cut_at(allowance: float) -> int:
        return int(mistakes[int(allowance)]) if int(allowance) < len(mistakes) else size

    for number, look in enumerate(planned):
        places, drawn = shuffled[drawn : look.drawn], look.drawn
        mistakes = np.sort(np.concatenate([mistakes, places[are_mistakes(places)]]))
        cut = max(cut, cut_at(look.allowance))
        later = [
            _calls(size, each.drawn, cut_at((each.allowance + 0.5) * drawn / each.drawn))
            for each in planned[number + 1 :]
        ]
        if _calls(size, drawn, cut) <= min(later, default=size):
            break
    return Proof(cut, shuffled, drawn)


def _calls(size: int, drawn: int, cut: int) -> int:
    """A sampled row that lies past the cut would have been read anyway."""
    return size - cut + drawn * cut // size
