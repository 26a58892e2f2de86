"""Between text and tokens, through the tokenizer and chat template that mlx-lm loads."""

from typing import Any

from frlm_worker.models.inprocess.encoding import ChatEncoder
from frlm_worker.models.reasoning import MARKS, skipping_thinking


class Prompts(ChatEncoder):
    def __init__(self, tokenizer: Any) -> None:
        super().__init__(tokenizer.get_added_vocab())
        self._tokenizer = tokenizer
        self.longest_token_bytes = max(len(token.encode()) for token in tokenizer.get_vocab())
        marks = [*MARKS, *MARKS.values()]
        self._unspoken = {
            number
            for number, token in tokenizer.added_tokens_decoder.items()
            if token.special and not any(token.content in mark for mark in marks)
        }

    def decode(self, tokens: list[int]) -> str:
        """Of the special tokens, keeps those that tell the reasoning from the answer."""
        spoken = [token for token in tokens if token not in self._unspoken]
        text: str = self._tokenizer.decode(
            spoken, skip_special_tokens=False, clean_up_tokenization_spaces=False
        )
        return text

    def _render(self, messages: list[dict[str, str]]) -> str:
        may_think = len(messages) > 1  # only a root turn has earlier ones
        text: str = self._tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, enable_thinking=may_think
        )
        return text if may_think else skipping_thinking(text)

    def _tokenise(self, text: str) -> list[int]:
        tokens: list[int] = self._tokenizer.encode(text, add_special_tokens=False, verbose=False)
        return tokens
