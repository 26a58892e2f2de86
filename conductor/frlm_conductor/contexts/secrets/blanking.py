"""Writes asterisks over secrets. The text keeps its length, so every offset and line holds."""

import re
from collections.abc import Callable, Iterable, Iterator

from frlm_conductor.contexts.secrets.finding import MAX_SECRET_BYTES, find_secrets

BLOCK_BYTES = 2**19
# What gives a table or a JSON string its shape stays: white space, delimiters, quotes, escapes.
_HIDDEN = re.compile(rb'((?:\\[\\"nrt/]|\\\Z|[\s,;|"])+)|(?:[^\\\s,;|"]+|\\)')

Patch = tuple[int, bytes]  # where a secret starts, and what stands in its place


class Blanker:
    """Blanks one text as it streams by, and counts its secrets."""

    def __init__(self) -> None:
        self.count = 0

    def blank(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        held, start = b"", 0  # what lies before `start` has been given out
        for piece in pieces:
            if len(held) - start >= BLOCK_BYTES:
                end = len(held) - MAX_SECRET_BYTES
                yield self._part(held, start, end)
                held, start = held[end - MAX_SECRET_BYTES :], MAX_SECRET_BYTES
            held += piece
        yield self._part(held, start, len(held))

    def _part(self, text: bytes, start: int, end: int) -> bytes:
        patches = _patches(text)
        self.count += sum(start <= at < end for at, _ in patches)
        return _patched(text[start:end], start, patches)


class RangeBlanker:
    """Blanks any range of a text that stays where it is. Threads may share it.

    The text is searched in fixed blocks, each when it is first read. So a range comes out the same
    however it is asked for, even if it holds only the middle of a secret.
    """

    def __init__(self, read: Callable[[int, int], bytes], size_bytes: int) -> None:
        self._read = read
        self._size_bytes = size_bytes
        self._blocks: dict[int, list[Patch]] = {}

    @property
    def count(self) -> int:
        """The secrets in the blocks that have been read."""
        blocks = self._blocks.copy().items()
        return sum(at // BLOCK_BYTES == block for block, patches in blocks for at, _ in patches)

    def blank(self, data: bytes, start: int) -> bytes:
        """`data` is the text from `start` on."""
        blocks = range(start // BLOCK_BYTES, -(-(start + len(data)) // BLOCK_BYTES))
        return _patched(data, start, [patch for block in blocks for patch in self._in(block)])

    def _in(self, block: int) -> list[Patch]:
        if block not in self._blocks:
            start, end = block * BLOCK_BYTES, (block + 1) * BLOCK_BYTES
            origin = max(0, start - MAX_SECRET_BYTES)
            text = self._read(origin, min(self._size_bytes, end + MAX_SECRET_BYTES))
            patches = ((origin + at, mask) for at, mask in _patches(text))
            self._blocks[block] = [
                (at, mask) for at, mask in patches if at < end and at + len(mask) > start
            ]
        return self._blocks[block]


def blanked(text: bytes) -> bytes:
    return _patched(text, 0, _patches(text))


def _patches(text: bytes) -> list[Patch]:
    patches = []
    for start, end in find_secrets(text):
        start += text[start - 1 : start] == b"\\"  # the letter of an escape
        while end < len(text) and text[end] & 0xC0 == 0x80:  # the rest of a character
            end += 1
        mask = _HIDDEN.sub(lambda match: match[1] or b"*" * len(match[0]), text[start:end])
        patches.append((start, mask))
    return patches


def _patched(data: bytes, origin: int, patches: list[Patch]) -> bytes:
    """`data` starts at `origin` in the text that the patches are for."""
    inside = [(at - origin, mask) for at, mask in patches if -len(mask) < at - origin < len(data)]
    if not inside:
        return data
    result = bytearray(data)
    for at, mask in inside:
        part = mask[max(0, -at) : len(data) - at]
        result[max(0, at) : max(0, at) + len(part)] = part
    return bytes(result)
