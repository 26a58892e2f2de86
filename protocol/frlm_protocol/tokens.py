"""How many tokens a text may come to, for sizing it before anyone knows which model will read it.

English takes about a token for four bytes. Many tokenizers take one for each digit or mark, and
one or more for each Chinese character. `benchmarks/token_counts.py` sets this against real ones.
"""

import string
from collections.abc import Callable
from zlib import adler32

from frlm_protocol.calls import estimate_tokens

_UNIT = 20
# Twentieths of a token for a byte. Of a character outside ASCII, only the first byte counts.
_WEIGHTS = {
    (string.ascii_lowercase + " ").encode(): 4,
    string.ascii_uppercase.encode(): 16,
    bytes(range(0xC0, 0xE0)): 14,
    bytes(range(0xE0, 0xF0)): 30,
    bytes(range(0xF0, 0x100)): 60,
    bytes(range(0x80, 0xC0)): 0,
}
_TABLE = bytes(
    next((weight for kind, weight in _WEIGHTS.items() if byte in kind), _UNIT)
    for byte in range(256)
)
# Adler-32's low half is one more than the sum of the bytes, as long as that stays under 65,521.
_SUMMED_BYTES = 65_519 // max(_TABLE)


def cautious_tokens(data: bytes) -> int:
    """For UTF-8 text. It is never less than `estimate_tokens` of its size."""
    return prefix_tokens(data)(len(data))


def prefix_tokens(data: bytes) -> Callable[[int], int]:
    """Reads the text once, and then gives `cautious_tokens` of its first so many bytes."""
    weights = data.translate(_TABLE)
    starts = range(0, len(weights), _SUMMED_BYTES)
    blocks = [(adler32(weights[at : at + _SUMMED_BYTES]) & 0xFFFF) - 1 for at in starts]

    def tokens(size: int) -> int:
        whole, rest = divmod(size, _SUMMED_BYTES)
        total = sum(blocks[:whole]) + (adler32(weights[size - rest : size]) & 0xFFFF) - 1
        return max(-(-total // _UNIT), estimate_tokens(size))

    return tokens
