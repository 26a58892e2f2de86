"""Between text and tokens, through the tokenizer and chat template that mlx-lm loads."""

import re
import secrets
from collections.abc import Sequence
from typing import Any

from frlm_protocol.calls import Turn


class Prompts:
    """Only the template can produce a control token. In a turn, the same spelling stays text."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self.longest_token_bytes = max(len(token.encode()) for token in tokenizer.get_vocab())
        controls = [re.escape(token) for token in tokenizer.get_added_vocab() if token[1:].strip()]
        self._control_start = re.compile(f"(?={'|'.join(controls) or '(?!)'}).", re.DOTALL)
        # A seam goes inside each such spelling, and the two sides are tokenised apart.
        self._seam = secrets.token_hex(16)

    def encode_turns(self, turns: Sequence[Turn]) -> list[int]:
        """The tokens up to where the assistant's reply begins."""
        messages = [{"role": turn.role, "content": self._defuse(turn.content)} for turn in turns]
        text = self._tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
        return self._encode(text)

    def encode_text(self, text: str) -> list[int]:
        return self._encode(self._defuse(text))

    def decode(self, tokens: list[int]) -> str:
        text: str = self._tokenizer.decode(
            tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        return text

    def _defuse(self, text: str) -> str:
        return self._control_start.sub(rf"\g<0>{self._seam}", text)

    def _encode(self, text: str) -> list[int]:
        return [
            token
            for piece in text.split(self._seam)
            for token in self._tokenizer.encode(piece, add_special_tokens=False, verbose=False)
        ]
