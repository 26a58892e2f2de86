"""What the bulk functions give back."""

from collections.abc import Iterable
from typing import Any, Self, TypeVar

from frlm_worker.runtime.answers import Answer
from frlm_worker.runtime.values import Failed

EMBEDDED = "embedded"
MIN_CONFIDENCE = 0.6  # below which the embedded models are unsure

T = TypeVar("T")


class Label(Answer, str):
    """A `str` that says who chose it, and how sure they were."""

    __slots__ = ("_order", "_worker", "by", "confidence")

    by: str
    """"model", "student", "embedded", or the name of the model that the item was escalated to."""
    confidence: float | None
    """From 0 to 1. None if the model gave none."""
    _order: int | None
    _worker: str | None

    def __new__(cls, name: str, by: str, confidence: float | None, answer: object = None) -> Self:
        self = super().__new__(cls, name)
        self.by, self.confidence = by, confidence
        self._order = getattr(answer, "_order", None)
        self._worker = getattr(answer, "_worker", None)
        return self

    @property
    def is_unsure(self) -> bool:
        """Whether it is only the embedded models' best guess."""
        return self.by == EMBEDDED and (self.confidence or 1) < MIN_CONFIDENCE


class Labels(list[Any]):
    """A `Label` or a `Failed` for each item."""

    def __init__(self, definitions: dict[str, str]) -> None:
        self.definitions = definitions
        self.figures: dict[str, Any] = {}
        """What `fidelity`, `escalate` or `pack` saved and cost."""


class Chosen(list[T]):
    """Some of the items. Those with no answer are neither chosen nor rejected."""

    def __init__(self, chosen: Iterable[T] = ()) -> None:
        super().__init__(chosen)
        self.failed: list[tuple[T, Failed]] = []
        self.figures: dict[str, Any] = {}
