"""Keeps a reply within a JSON Schema, token by token, with llguidance."""

from pathlib import Path

import numpy as np
from llguidance import LLMatcher, LLTokenizer

from frlm_worker.models.local.manifest import TOKENIZER_FILE, Manifest
from frlm_worker.models.local.quantise import Floats


class UnsupportedSchema(Exception):
    """llguidance cannot enforce this schema, or cannot read this model's tokenizer."""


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

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        try:
            self._tokenizer = LLTokenizer(
                (folder / TOKENIZER_FILE).read_text(encoding="utf-8"),
                n_vocab=manifest.architecture.vocab_size,
                eos_token=manifest.stop_ids[0],
            )
        except ValueError as error:
            raise UnsupportedSchema(error) from None

    def compile(self, schema: str) -> Grammar:
        try:
            # Given free whitespace, a small model can write it until its cap.
            grammar = LLMatcher.grammar_from_json_schema(
                schema,
                overrides={
                    "whitespace_flexible": False,
                    "item_separator": ", ",
                    "key_separator": ": ",
                },
            )
        except ValueError as error:
            raise UnsupportedSchema(error) from None
        matcher = LLMatcher(self._tokenizer, grammar, log_level=0)
        if matcher.is_error():
            raise UnsupportedSchema(matcher.get_error())
        return Grammar(matcher)
