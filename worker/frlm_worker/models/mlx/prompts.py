"""Between text and tokens, through the tokenizer and chat template that mlx-lm loads."""

from typing import Any

from frlm_worker.models.inprocess.encoding import ChatEncoder


class Prompts(ChatEncoder):
    def __init__(self, tokenizer: Any) -> None:
        super().__init__(tokenizer.get_added_vocab())
        self._tokenizer = tokenizer
        self.longest_token_bytes = max(len(token.encode()) for token in tokenizer.get_vocab())

    def decode(self, tokens: list[int]) -> str:
        text: str = self._tokenizer.decode(
            tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        return text

    def _render(self, messages: list[dict[str, str]]) -> str:
        text: str = self._tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
        return text

    def _tokenise(self, text: str) -> list[int]:
        tokens: list[int] = self._tokenizer.encode(text, add_special_tokens=False, verbose=False)
        return tokens
