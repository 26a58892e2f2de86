"""What a cell prints: its start and its end, in bounded memory."""

import io
import threading
from collections.abc import Callable

from frlm_worker.runtime.values import encodable

MAX_OUTPUT_CHARS = 2**20


class Output(io.TextIOBase):
    """Both stdout and stderr. One serves every cell, since a logger may hold on to it."""

    encoding = "utf-8"

    def __init__(self, max_chars: int = 0) -> None:
        self._lock = threading.RLock()
        self.on_text: Callable[[], None] | None = None  # told of all but white space
        self.reset(max_chars)

    def reset(self, max_chars: int) -> None:
        with self._lock:
            self._max_chars = max(0, min(max_chars, MAX_OUTPUT_CHARS))
            self._kept = io.StringIO()
            self._cut_chars = 0

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        if (on_text := self.on_text) and text.strip():
            on_text()
        with self._lock:
            self._kept.write(self._cut_middle(text))
            if self._kept.tell() > 2 * self._max_chars:
                self._shorten()
        return len(text)

    def getvalue(self) -> str:
        with self._lock:
            text = self._shorten()
            if self._cut_chars:
                half = self._max_chars // 2
                text = f"{text[:half]}\n[... {self._cut_chars:,} characters cut ...]\n{text[half:]}"
            return encodable(text)

    def writable(self) -> bool:
        return True

    def close(self) -> None:
        """Does nothing, so that later cells can still print."""

    def _shorten(self) -> str:
        text = self._cut_middle(self._kept.getvalue())
        kept = io.StringIO()
        kept.write(text)
        self._kept = kept
        return text

    def _cut_middle(self, text: str) -> str:
        excess = len(text) - self._max_chars
        if excess <= 0:
            return text
        self._cut_chars += excess
        half = self._max_chars // 2
        return text[:half] + text[half + excess :]


def shortened(text: str, max_chars: int) -> str:
    output = Output(max_chars)
    output.write(text)
    return output.getvalue()
