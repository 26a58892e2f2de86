"""Choosers that keep a reply to its labels or its schema. Each holds the state of one reply.

mlx-lm works one token ahead, so a chooser is asked once more after it has chosen to stop.
"""

from collections.abc import Iterable, Sequence

from frlm_worker.models.inprocess.arrays import Floats
from frlm_worker.models.inprocess.grammar import Grammar
from frlm_worker.models.inprocess.window import Spelling


class LabelChooser:
    """Takes the likeliest token that continues some label, and stops only at the end of one."""

    def __init__(self, spellings: Iterable[Spelling], stop_ids: Sequence[int]) -> None:
        self._rests = [(*spelling, stop) for spelling in spellings for stop in stop_ids]
        self._stop_id = stop_ids[0]

    def __call__(self, scores: Floats) -> int:
        allowed = (rest[0] for rest in self._rests if rest)
        token = max(allowed, key=scores.item, default=self._stop_id)
        self._rests = [rest[1:] for rest in self._rests if rest[:1] == (token,)]
        return token


class SchemaChooser:
    def __init__(self, grammar: Grammar, stop_id: int) -> None:
        self._grammar = grammar
        self._stop_id = stop_id
        self.stuck = False

    def __call__(self, scores: Floats) -> int:
        if self.stuck or self._grammar.complete:
            return self._stop_id
        token = self._grammar.choose(scores)
        self.stuck = token is None
        return self._stop_id if token is None else token
