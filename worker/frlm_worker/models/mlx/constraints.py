"""Choosers that keep a reply to its labels or its schema. Each holds the state of one reply.

mlx-lm works one token ahead, so a chooser is asked once more after it has chosen to stop.
"""

from collections.abc import Iterable, Sequence

from llguidance import LLMatcher, LLTokenizer

from frlm_worker.models.local.grammar import Grammar
from frlm_worker.models.local.quantise import Floats

Spelling = tuple[int, ...]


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

    @classmethod
    def compile(cls, schema: str, vocabulary: LLTokenizer) -> "SchemaChooser | None":
        """None if llguidance cannot enforce it. The prompt states it, and the reply is checked."""
        # Given free whitespace, a small model can write it until its cap.
        try:
            source = LLMatcher.grammar_from_json_schema(
                schema,
                overrides={
                    "whitespace_flexible": False,
                    "item_separator": ", ",
                    "key_separator": ": ",
                },
            )
        except ValueError:
            return None
        matcher = LLMatcher(vocabulary, source, log_level=0)
        return None if matcher.is_error() else cls(Grammar(matcher), vocabulary.eos_token)

    def __call__(self, scores: Floats) -> int:
        if self.stuck or self._grammar.complete:
            return self._stop_id
        token = self._grammar.choose(scores)
        self.stuck = token is None
        return self._stop_id if token is None else token
