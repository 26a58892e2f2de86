"""What a way of decoding asks of the engine."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Query:
    tokens: list[int]  # the whole sequence; the engine reads only what it does not remember
    positions: int = 1
