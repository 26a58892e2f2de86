"""How a root's cells print a DataFrame: with every column, since it cannot scroll."""

import builtins
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any


def _every_column(values: tuple[object, ...]) -> AbstractContextManager[object]:
    if not any(type(value).__module__.startswith("pandas") for value in values):
        return nullcontext()
    wide: AbstractContextManager[object] = sys.modules["pandas"].option_context(
        "display.max_columns", None, "display.width", 10_000, "display.max_colwidth", 200
    )
    return wide


def print(*values: object, **options: Any) -> None:
    with _every_column(values):
        builtins.print(*values, **options)


def display(value: object) -> None:
    with _every_column((value,)):
        sys.__displayhook__(value)
