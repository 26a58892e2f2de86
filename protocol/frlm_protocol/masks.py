"""A request as it is sent under `--mask`, and how a reply to it is read."""

import re
from collections.abc import Iterator, Mapping

from msgspec import Struct

from frlm_protocol.answers import read_answer
from frlm_protocol.calls import Failure, Request

KINDS = ("NAME", "EMAIL", "PHONE", "CARD", "BANK", "ID", "IP", "KEY", "TERM", "TEXT")

_BARE = rf"(?:{'|'.join(KINDS)})\\?_[0-9]{{1,9}}[a-z]{{0,9}}"
# Models also drop the brackets, and escape them for Markdown or a regular expression.
PLACEHOLDER = re.compile(rf"\\\[{_BARE}\\\]|\[{_BARE}\]|(?<![A-Za-z0-9]){_BARE}(?![A-Za-z0-9])")


def bare(placeholder: str) -> str:
    return placeholder.replace("\\", "").strip("[]")


def restore(text: str, values: Mapping[str, str]) -> str:
    """Any placeholder that is not among `values` stays as it is."""
    return PLACEHOLDER.sub(lambda match: values.get(bare(match[0]), match[0]), text)


class Masked(Struct, frozen=True):
    """No value holds a quotation mark or a line break, so each can be put back in JSON or code."""

    request: Request
    values: dict[str, str]  # of this request's placeholders alone. They are never sent

    def read(self, original: Request, reply: str) -> tuple[str, str] | Failure:
        """The answer that a reply means: with its placeholders, and with their values."""
        if original.labels:
            reply = PLACEHOLDER.sub(lambda match: f"[{bare(match[0])}]", reply)
        masked = read_answer(self.request, reply)
        if isinstance(masked, Failure):
            return masked
        answer = read_answer(original, restore(masked, self.values))
        return answer if isinstance(answer, Failure) else (masked, answer)

    def is_of(self, original: Request) -> bool:
        """Whether its texts are the original's. A schema is loosened, and a root gets a note."""
        restored = [restore(text, self.values) for text in _texts(self.request)]
        return restored == list(_texts(original))


def _texts(request: Request) -> Iterator[str]:
    yield from (request.prompt, request.fragment or "", *(request.labels or ()))
    yield from (turn.content for turn in request.history[1:])
