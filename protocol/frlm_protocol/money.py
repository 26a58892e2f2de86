"""Prices and receipts. Money is a whole number of nanos, which are billionths of a US dollar."""

from msgspec import Struct

from frlm_protocol.codec import Decoder, encode
from frlm_protocol.identity import NodeKey, verify

NANOS_PER_USD = 10**9
_MILLION = 10**6
_RECEIPTS = "receipts"


def nanos(usd: float) -> int:
    return round(usd * NANOS_PER_USD)


def dollars(amount: int) -> str:
    whole, part = divmod(amount, NANOS_PER_USD)
    return f"${whole:,}.{f'{part:09}'.rstrip('0').ljust(2, '0')}"


class Price(Struct, frozen=True):
    input: int = 0  # for a million tokens
    output: int = 0  # for a million tokens
    job: int = 0
    second: int = 0
    megabyte: int = 0  # of prompt and reply together
    long: "tuple[int, Price] | None" = None  # what holds instead, past so many input tokens
    # For a million input tokens that a provider's cache served, or took in. None: as `input`.
    cache_read: int | None = None
    cache_write: int | None = None
    listed: bool = False  # nobody set it, so a server's own figure for a call is nearer the truth

    def cost(
        self,
        input_tokens: int,
        output_tokens: int,
        size_bytes: int,
        micros: int,
        cache_read_tokens: int = 0,
        cache_write_tokens: int = 0,
    ) -> int:
        """Rounded up. `micros` is the attempt's time, in microseconds."""
        if self.long and input_tokens > self.long[0]:
            cached = cache_read_tokens, cache_write_tokens
            return self.long[1].cost(input_tokens, output_tokens, size_bytes, micros, *cached)
        read = min(cache_read_tokens, input_tokens) if self.cache_read is not None else 0
        written = min(cache_write_tokens, input_tokens - read) if self.cache_write else 0
        millionths = (
            (input_tokens - read - written) * self.input
            + read * (self.cache_read or 0)
            + written * (self.cache_write or 0)
            + output_tokens * self.output
            + size_bytes * self.megabyte
            + micros * self.second
        )
        return self.job - (-millionths // _MILLION)


FREE = Price()


class Receipt(Struct, frozen=True, array_like=True, gc=False):
    """One settled attempt. It holds amounts and names, and never text."""

    span: int  # the attempt's
    operator: str
    worker: str  # its name
    model: str
    input_tokens: int
    output_tokens: int
    cost_nanos: int
    payable: bool  # it gave an answer, and no check found against it
    checked: bool  # some check passed it


class Receipts(Struct, frozen=True):
    """The receipts that one signature covers."""

    conductor: str
    run: str
    span: int  # the one that holds them, so that a copy is not paid again
    time: float
    receipts: list[Receipt]

    def signed(self, key: NodeKey) -> tuple[bytes, bytes]:
        """The bytes that are kept, and their signature."""
        data = encode(self)
        return data, key.sign(_RECEIPTS, data)

    @staticmethod
    def read(data: bytes) -> "Receipts":
        return _DECODER.decode(data)

    def is_signed(self, data: bytes, signature: bytes) -> bool:
        return verify(self.conductor, _RECEIPTS, data, signature)


_DECODER = Decoder(Receipts)
