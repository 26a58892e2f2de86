"""The value of an answer that has not come yet, and of whatever is worked out from one.

It has no text, number or truth, so it cannot become part of a request or choose a branch.
"""

import sys
from typing import Any, NoReturn

_ARITHMETIC = "add sub mul matmul truediv floordiv mod pow lshift rshift and or xor"
_GIVE_UNKNOWN = [
    *(side + name for name in _ARITHMETIC.split() for side in ("", "r")),
    *("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert", "round"),
    *("call", "getitem", "setitem", "delitem", "setattr", "delattr"),
]
_NEED_THE_VALUE = [
    *("bool", "hash", "len", "iter", "next", "reversed", "contains", "enter", "exit"),
    *("str", "repr", "format", "bytes", "fspath", "int", "float", "index", "reduce_ex"),
]


class Needed(BaseException):
    """The code cannot go on without a value that is unknown."""


def _unknown(*_arguments: object, **_keywords: object) -> Any:
    return UNKNOWN


def _needed(*_arguments: object) -> NoReturn:
    raise Needed


def _attribute(_self: object, name: str) -> Any:
    if name.startswith("__"):  # a library that asks what it is
        raise Needed
    return UNKNOWN


_MEMBERS = {
    **{f"__{name}__": _unknown for name in _GIVE_UNKNOWN},
    **{f"__{name}__": _needed for name in _NEED_THE_VALUE},
    "__getattr__": _attribute,
    "__class__": property(_needed),  # which `isinstance` reads
}
UNKNOWN: Any = type("NotYetKnown", (), _MEMBERS)()


def is_about_unknown() -> bool:
    """Of the exception being handled. Native code checks a type directly, and then names it."""
    error = sys.exception()
    if isinstance(error, TypeError):
        return any(type(UNKNOWN).__name__ in each for each in error.args if type(each) is str)
    return isinstance(error, Needed)
