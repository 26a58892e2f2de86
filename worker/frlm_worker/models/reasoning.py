"""Removes the reasoning that some models write before their answer."""

import re

from frlm_protocol.calls import Request


def without_thinking(text: str, request: Request) -> str:
    if text.lstrip().startswith("<think>"):
        return text.partition("</think>")[2].lstrip()
    # Some templates open the tag themselves. But a reply may also quote one from its prompt.
    closing = "</think>" in text and re.search(r"^</think>$", text, re.MULTILINE)
    if (
        closing
        and "<think>" not in text[: closing.start()]
        and not any("</think>" in turn.content for turn in request.chat())
    ):
        return text[closing.end() :].lstrip()
    return text
