"""Turns text into tokens, so that nothing a user writes can become a control token."""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from frlm_protocol.calls import Turn


class ChatEncoder(ABC):
    """Only the template can produce a control token. In a turn, the same spelling stays text."""

    def __init__(self, added_tokens: Iterable[str]) -> None:
        controls = [re.escape(token) for token in added_tokens if token[1:].strip()]
        self._control_start = re.compile(f"(?={'|'.join(controls) or '(?!)'}).", re.DOTALL)
        # A seam goes inside each such spelling, and the two sides are tokenised apart.
        self._seam = secrets.token_hex(16)

    @abstractmethod
    def _render(self, messages: list[dict[str, str]]) -> str:
        """Applies the model's chat template."""

    @abstractmethod
    def _tokenise(self, text: str) -> list[int]:
        """Adds no token of its own."""

    def encode_turns(self, turns: Sequence[Turn]) -> list[int]:
        """The tokens up to where the assistant's reply begins."""
        messages = [{"role": turn.role, "content": self._defuse(turn.content)} for turn in turns]
        return self._encode(self._render(messages))

    def encode_text(self, text: str) -> list[int]:
        return self._encode(self._defuse(text))

    def _defuse(self, text: str) -> str:
        return self._control_start.sub(rf"\g<0>{self._seam}", text)

    def _encode(self, text: str) -> list[int]:
        return [token for piece in text.split(self._seam) for token in self._tokenise(piece)]
