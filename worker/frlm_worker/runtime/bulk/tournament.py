"""The best few of many, by a knock-out tournament in which each winner's matches are replayed."""

from collections.abc import Callable, Sequence
from itertools import pairwise

MATCH_SIZE = 6

Match = tuple[int, ...]
# For each match, its winner; or None if it could not be judged.
Judge = Callable[[list[Match]], list[int | None]]


def best(entrants: Sequence[int], k: int, judge: Judge) -> tuple[list[int], list[int]]:
    """The best `k` in order, and those that dropped out because a match of two failed."""
    levels: list[list[int | None]] = [list(entrants)]
    while len(levels[-1]) > 1:
        levels.append([None] * -(-len(levels[-1]) // MATCH_SIZE))
    seats = {entrant: seat for seat, entrant in enumerate(entrants)}
    ranked, dropped = list[int](), list[int]()
    changed = set(seats.values())
    while entrants and len(ranked) < k:
        before = len(dropped)
        for below, level in pairwise(levels):
            places = sorted(changed := {seat // MATCH_SIZE for seat in changed})
            groups = (below[at * MATCH_SIZE : (at + 1) * MATCH_SIZE] for at in places)
            matches = [tuple(each for each in group if each is not None) for group in groups]
            for at, winner in zip(places, _winners(matches, judge, dropped), strict=True):
                level[at] = winner
        leaving = dropped[before:]  # those whom they beat get another match
        if not leaving:
            if (champion := levels[-1][0]) is None:
                break
            ranked.append(champion)
            leaving = [champion]
        changed = {seats[entrant] for entrant in leaving}
        for seat in changed:
            levels[0][seat] = None
    return ranked, dropped


def _winners(matches: list[Match], judge: Judge, dropped: list[int]) -> list[int | None]:
    """A match that fails is played in halves, and then between their winners.

    If a match of two fails, each plays itself, which shows whether only one of them is at fault.
    """
    contested = [match for match in matches if len(match) > 1]
    winners = dict(zip(contested, judge(contested), strict=True))
    failed = [match for match in contested if winners[match] is None]
    twos = [match for match in failed if len(match) == 2]
    alone = judge([(entrant, entrant) for match in twos for entrant in match])
    for match, one, other in zip(twos, alone[::2], alone[1::2], strict=True):
        if (one is None) != (other is None):
            winners[match] = other if one is None else one
        dropped += [entrant for entrant in match if entrant != winners[match]]
    if split := [match for match in failed if len(match) > 2]:
        halves = [half for match in split for half in (match[::2], match[1::2])]
        left = _winners(halves, judge, dropped)
        pairs = zip(left[::2], left[1::2], strict=True)
        finals = [tuple(each for each in pair if each is not None) for pair in pairs]
        winners.update(zip(split, _winners(finals, judge, dropped), strict=True))
    return [winners.get(match, match[0]) if match else None for match in matches]
