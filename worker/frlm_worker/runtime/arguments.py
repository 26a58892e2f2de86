"""Checks the arguments of a program's calls, and raises in the program's own frame."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import cast, get_args

from frlm_protocol.calls import Venue
from frlm_worker.runtime.values import checked_text

MAX_COUNT = 2**40
MAX_NAME_CHARS = 256


def pairs(name: str, items: Iterable[object]) -> Iterable[Sequence[object]]:
    """A batch's items, each as a prompt and what goes with it."""
    for item in checked_items(name, items):
        if not isinstance(item, tuple | list):
            yield item, None
        elif len(item) == 2:
            yield item
        else:
            raise TypeError(f"each of {name} must be a str or a pair, not {len(item)} values")


def checked_items(name: str, items: Iterable[object]) -> Iterable[object]:
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise TypeError(f"{name} must be a list, not {type(items).__name__}")
    return items


def checked_count(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an int, not {type(value).__name__}")
    if not 1 <= int(value) <= MAX_COUNT:
        raise ValueError(f"{name} must be from 1 to {MAX_COUNT:,}, not {value}")
    return int(value)


def checked_number(name: str, value: object, highest: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    if not 0 <= float(value) <= highest:
        raise ValueError(f"{name} must be from 0 to {highest}, not {value}")
    return float(value)


def checked_name(name: str, value: object) -> str:
    text = checked_text(name, value)
    if not 1 <= len(text) <= MAX_NAME_CHARS:
        raise ValueError(f"{name} must have 1 to {MAX_NAME_CHARS} characters, not {len(text):,}")
    return text


def checked_model(model: object) -> str | None:
    return None if model is None else checked_name("model", model)


def checked_venue(venue: object) -> Venue | None:
    name = None if venue is None else checked_name("venue", venue)
    if name not in (None, *get_args(Venue)):
        raise ValueError(f"venue is {name!r}, and must be one of {', '.join(get_args(Venue))}")
    return cast(Venue | None, name)


def checked_labels(labels: Iterable[object] | None) -> tuple[str, ...] | None:
    if labels is None:
        return None
    checked = [checked_text("a label", label) for label in checked_items("labels", labels)]
    if not checked:
        raise ValueError("labels is empty; give at least one, or leave it out")
    return tuple(sorted(checked) if isinstance(labels, set | frozenset) else checked)
