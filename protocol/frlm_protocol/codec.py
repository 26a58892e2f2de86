"""Typed values to msgpack and back. Whatever a peer sends, decoding fails in only one way."""

from typing import Any, Generic, TypeVar, overload

import msgspec

from frlm_protocol.errors import ProtocolError

T = TypeVar("T")

MAX_DETAIL_CHARS = 200

_encoder = msgspec.msgpack.Encoder()


def encode(value: object) -> bytes:
    return _encoder.encode(value)


class Decoder(Generic[T]):
    """Decodes and validates one type. Making one is slow, so keep it."""

    @overload
    def __init__(self, shape: type[T]) -> None: ...
    @overload
    def __init__(self, shape: Any) -> None: ...  # a union, which mypy does not see as a type
    def __init__(self, shape: Any) -> None:
        self._decoder: msgspec.msgpack.Decoder[T] = msgspec.msgpack.Decoder(shape)

    def decode(self, data: bytes) -> T:
        try:
            return self._decoder.decode(data)
        except (msgspec.DecodeError, ValueError, TypeError, OverflowError, RecursionError) as error:
            raise ProtocolError(f"malformed message: {printable(str(error))}") from error


def printable(text: str, max_chars: int = MAX_DETAIL_CHARS) -> str:
    """A peer's words as one short line that cannot steer a terminal."""
    return "".join(char if char.isprintable() else " " for char in text[:max_chars])
