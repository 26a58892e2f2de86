"""Text from files, models and peers, made safe to show to a person."""

import re

# Control characters but tab and newline, and the marks that reorder what is displayed.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int) -> str:
    line = inert(" ".join(text[: width * 4].split()))
    return line if len(line) <= width else line[: width - 1] + "…"
