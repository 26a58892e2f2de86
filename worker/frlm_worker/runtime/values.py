"""The types that a program handles, and how its values become text for the wire."""

import dataclasses
import datetime
import decimal
import enum
import json
import math
import sys
from collections.abc import Callable, Mapping, Sequence, Set, ValuesView
from typing import Any, NoReturn, Self

_BINARY = (bytes, bytearray, memoryview)


class SubQueryError(Exception):
    """A sub-query or a child run has no answer. `kind` says why: "too_long", "timeout", ..."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(kind, message)
        self.kind = str(kind)
        self.message = message

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


class TooLargeToIndex(ValueError):
    """`select_fragments` cannot search a lazy context, and `grep` can."""


class Failed:
    """A slot of a batch that has no result. It is falsy, and raises when used as text."""

    __slots__ = ("_close_gap", "kind", "message")

    def __init__(
        self, kind: str, message: str, close_gap: Callable[[], None] | None = None
    ) -> None:
        self.kind = str(kind)
        self.message = message
        self._close_gap = close_gap

    def dismiss(self) -> None:
        """Says that this is no gap: the program makes up for it, as by asking about each half."""
        if self._close_gap:
            self._close_gap()

    def __reduce__(self) -> tuple[type[Self], tuple[str, str]]:
        return type(self), (self.kind, self.message)

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return f"Failed({self.kind!r}, {self.message!r})"

    def __str__(self) -> NoReturn:
        raise SubQueryError(
            self.kind, f"a Failed is not text; leave it out with `if result` ({self.message})"
        )

    def __format__(self, spec: str) -> str:
        return str(self)


# A traceback then names them as a program does.
SubQueryError.__module__ = TooLargeToIndex.__module__ = Failed.__module__ = "frlm.env"


class Fragment(str):
    """A piece of the context: a `str` that knows where it came from."""

    __slots__ = ("file", "id", "lines", "page")

    id: str
    file: str
    lines: tuple[int, int]
    """The first and the last, counted from 1."""
    page: int | None

    def __new__(
        cls, text: str, id: str, file: str, lines: tuple[int, int], page: int | None = None
    ) -> Self:
        self = super().__new__(cls, text)
        self.id, self.file, self.lines, self.page = id, file, lines, page
        return self

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        return type(self), (self.text, self.id, self.file, self.lines, self.page)

    @property
    def text(self) -> str:
        """The same text, as a plain `str`."""
        return str(self)


class TooLarge:
    """Text that is never held whole. Its `repr` says what to do with it."""

    def refuse(self, *args: object) -> NoReturn:
        raise TypeError(f"this would copy all of {self!r}")

    __str__ = __format__ = __iter__ = __reversed__ = __add__ = __radd__ = __reduce_ex__ = refuse


def encodable(text: str) -> str:
    """The text with any lone surrogate written as an escape, since UTF-8 has no form for one."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def size_bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


def checked_text(name: str, value: object) -> str:
    """An argument that must be text, ready for the wire."""
    if isinstance(value, str):
        return encodable(value)
    if isinstance(value, TooLarge):
        value.refuse()
    if isinstance(value, Failed):
        raise TypeError(f"{name} is {value!r}, not text; leave failed results out with `if result`")
    raise TypeError(f"{name} must be a str, not {type(value).__name__}")


def json_text(value: object) -> str:
    """Raises TypeError or ValueError for a value with no JSON form."""
    try:
        return json.dumps(_plain(value), ensure_ascii=False)
    except RecursionError:
        raise ValueError("a value that holds itself, or nests so deep, has no JSON form") from None


def _plain(value: object) -> object:
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} has no JSON form; use None for a missing number")
    if isinstance(value, str):
        return encodable(value)
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, Mapping):
        return _plain_mapping(value)
    if isinstance(value, set | frozenset):
        items = [_plain(item) for item in value]
        try:
            return sorted(items)  # type: ignore[type-var]
        except TypeError:
            return sorted(items, key=json.dumps)
    if isinstance(value, Sequence | Set | ValuesView) and not isinstance(value, _BINARY):
        return [_plain(item) for item in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _plain(dataclasses.asdict(value))
    if isinstance(value, enum.Enum):
        return _plain(value.value)
    if (pydantic := sys.modules.get("pydantic.main")) and isinstance(value, pydantic.BaseModel):
        return _plain(value.model_dump(mode="json"))
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic | numpy.ndarray):
        return _plain(value.tolist())
    if pandas := sys.modules.get("pandas"):
        if value is pandas.NA or value is pandas.NaT:
            return None
        if isinstance(value, pandas.DataFrame | pandas.Series | pandas.Index):
            return _plain(_from_pandas(value, pandas))
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal):
        return _plain(float(value))
    if isinstance(value, TooLarge):
        value.refuse()
    if isinstance(value, Failed):
        raise TypeError(f"{value!r} has no JSON form; leave failed results out with `if result`")
    raise TypeError(
        f"a {type(value).__name__} has no JSON form; use text, numbers, lists and dicts"
    )


def _from_pandas(value: Any, pandas: Any) -> object:
    """A frame's records, with its index unless that only numbers them. What is missing is None."""
    if isinstance(value, pandas.Index):
        return value.tolist()
    has_labels = any(value.index.names) or not pandas.api.types.is_integer_dtype(value.index)
    if isinstance(value, pandas.DataFrame) or value.index.nlevels > 1:
        value = value.reset_index(drop=not has_labels)
    filled = value.astype(object).where(value.notna(), None)
    if isinstance(value, pandas.DataFrame):
        return [dict(zip(value.columns, row, strict=True)) for row in filled.to_numpy()]
    return filled.to_dict() if has_labels and value.index.is_unique else filled.tolist()


def _plain_mapping(mapping: Mapping[object, object]) -> dict[str, object]:
    plain: dict[str, object] = {}
    for key, value in mapping.items():
        name = _plain(key)
        if isinstance(name, list | dict):
            raise TypeError(f"the key {key!r} has no JSON form; use text or a number")
        name = name if isinstance(name, str) else json.dumps(name)
        if name in plain:
            raise ValueError(f"two keys are both {name!r} in JSON; rename one")
        plain[name] = _plain(value)
    return plain
