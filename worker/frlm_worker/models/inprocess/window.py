"""Fits a request's prompt and labels to the model's window, or says why they do not fit."""

from msgspec import Struct

from frlm_protocol.calls import DEFAULT_WINDOW_TOKENS, Failure, Kind, Request, Usage
from frlm_worker.models.backend import check_window
from frlm_worker.models.inprocess.encoding import ChatEncoder

MAX_LABEL_TOKENS = 128

Spelling = tuple[int, ...]


def choose_window(name: str, longest: int | None, asked: int | None) -> int:
    """The window in tokens, from the model's own, if it is known, and from `--window`."""
    check_window(name, longest, asked)
    return asked or min(longest or DEFAULT_WINDOW_TOKENS, DEFAULT_WINDOW_TOKENS)


class Window(Struct, frozen=True):
    encoder: ChatEncoder
    size_tokens: int
    longest_token_bytes: int

    def fit_prompt(self, request: Request) -> list[int] | Failure:
        """The prompt's tokens, if they leave room for a reply."""
        from jinja2 import TemplateError  # not at start-up, which needs only `choose_window`

        # Tokenising megabytes takes seconds, and such a prompt cannot fit whatever it holds.
        if request.size_bytes() > self.size_tokens * self.longest_token_bytes:
            return self.too_long(f"{request.size_bytes():,} bytes")
        try:
            prompt = self.encoder.encode_turns(request.chat())
        except TemplateError as error:
            return Failure(Kind.REFUSED, f"the model's chat template refused the turns: {error}")
        return prompt if self.room(prompt) > 0 else self.too_long(f"{len(prompt):,} tokens")

    def fit_labels(
        self, labels: tuple[str, ...], taken_tokens: int
    ) -> dict[Spelling, str] | Failure:
        """The label that each spelling stands for, if the longest fits beside what is taken."""
        # A model tends to begin with a capital. A label's own spelling beats another's variant.
        texts = {label[:1].upper() + label[1:]: label for label in labels}
        texts |= {label: label for label in labels}
        spellings = {tuple(self.encoder.encode_text(text)): label for text, label in texts.items()}
        longest = max(map(len, spellings))
        if () in spellings or longest > MAX_LABEL_TOKENS:
            size = 0 if () in spellings else longest
            return Failure(Kind.REFUSED, f"a label has 1 to {MAX_LABEL_TOKENS} tokens, not {size}")
        if taken_tokens + longest > self.size_tokens:
            return self.too_long(f"{taken_tokens + longest:,} tokens with its longest label")
        return spellings

    def room(self, prompt: list[int]) -> int:
        return self.size_tokens - len(prompt)

    def too_long(self, size: str) -> Failure:
        return Failure(
            Kind.TOO_LONG,
            f"the prompt is {size}, and the model's window holds {self.size_tokens:,} tokens "
            "with the reply; split the text",
        )


def cut_short(usage: Usage) -> Failure:
    cap = f"its cap of {usage.output_tokens:,} tokens"
    message = f"the reply reached {cap}; ask for less, or raise max_tokens"
    return Failure(Kind.CUT_SHORT, message, usage)
