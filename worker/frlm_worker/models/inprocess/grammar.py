"""Keeps a reply within a JSON Schema, token by token, with llguidance."""

from functools import cached_property
from pathlib import Path

import numpy as np
from llguidance import LLMatcher, LLTokenizer

from frlm_worker.models.inprocess.arrays import Floats


class Grammar:
    """The state of one reply."""

    def __init__(self, matcher: LLMatcher) -> None:
        self._matcher = matcher

    @property
    def complete(self) -> bool:
        return self._matcher.is_stopped()

    def restrict(self, scores: Floats) -> Floats:
        """The scores, with minus infinity for each token that the schema does not allow next."""
        mask = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        allowed = np.unpackbits(mask, count=len(scores), bitorder="little")
        return np.where(allowed, scores, -np.inf)

    def take(self, token: int) -> bool:
        """False: the matcher has given up."""
        self._matcher.consume_token(token)
        return not self._matcher.is_error()

    def choose(self, scores: Floats) -> int | None:
        """Takes the best token that the schema allows next, if it can."""
        token = int(self.restrict(scores).argmax())
        return token if self.take(token) else None


class Grammars:
    """Compiles schemas for one model's vocabulary."""

    def __init__(self, tokenizer_file: Path, stop_id: int, vocab_size: int | None = None) -> None:
        self._tokenizer_file = tokenizer_file
        self._stop_id = stop_id
        self._vocab_size = vocab_size

    def compile(self, schema: str) -> Grammar | None:
        """None if llguidance cannot enforce it. The prompt states it, and the reply is checked."""
        if self._vocabulary is None:
            return None
        try:
            # Given free whitespace, a small model can write it until its cap.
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
        matcher = LLMatcher(self._vocabulary, source, log_level=0)
        return None if matcher.is_error() else Grammar(matcher)

    @cached_property
    def _vocabulary(self) -> LLTokenizer | None:
        described = self._tokenizer_file.read_text(encoding="utf-8")
        try:
            return LLTokenizer(described, n_vocab=self._vocab_size, eos_token=self._stop_id)
        except ValueError:
            return None
