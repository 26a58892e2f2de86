"""DataFrames and lists of dicts as a run's input, and what it emits as their own rows again.

A table travels as JSON Lines of text. An emitted row that still has all of an input row's text is
that row, and gets its values and index back.
"""

import csv
import datetime
import io
import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Protocol

from frlm_protocol.errors import UsageError


class DataFrame(Protocol):
    """One from pandas or Polars."""

    @property
    def columns(self) -> Any: ...


Tabular = DataFrame | Sequence[Mapping[Any, Any]]


class Frame:
    """A copy of a caller's table, which later changes to that do not reach."""

    def __init__(self, given: Any) -> None:
        self._pandas = self._polars = None
        self._columns: dict[Any, list[Any]]
        library, kind = type(given).__module__.partition(".")[0], type(given).__name__
        if hasattr(given, "iloc"):
            self._pandas = given.copy() if given.ndim == 2 else given.to_frame(given.name or "text")
            self._columns = _pandas_columns(self._pandas)
        elif library == "polars" and kind in ("DataFrame", "Series"):
            self._polars = (
                given.clone() if kind == "DataFrame" else given.to_frame(given.name or "text")
            )
            self._columns = self._polars.to_dict(as_series=False)
        elif isinstance(given, list | tuple) and all(isinstance(row, Mapping) for row in given):
            names = dict.fromkeys(name for row in given for name in row)
            self._columns = {name: [row.get(name) for row in given] for name in names}
        else:
            advice = {"LazyFrame": "; collect() it", "list": "; for several paths, write *paths"}
            raise UsageError(
                "an input is a path, a pandas or Polars DataFrame or a list of dicts, "
                f"not this {kind}{advice.get(kind, '')}"
            )
        self.names = [_cell(name) for name in self._columns]
        _refuse_repeats(self.names)

    def as_file(self, flagged: Sequence[str]) -> tuple[str, str]:
        """Its extension and text. An empty list is taken to have the `flagged` columns."""
        if not any(self._columns.values()):
            csv.writer(heading := io.StringIO()).writerow(self.names or flagged or ["text"])
            return "csv", heading.getvalue()
        rows = (dict(zip(self.names, cells, strict=True)) for cells in self._texts())
        return "jsonl", "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)

    def _texts(self) -> Iterator[tuple[str, ...]]:
        return zip(*(map(_cell, values) for values in self._columns.values()), strict=True)

    def places(self, rows: Sequence[Mapping[str, Any]]) -> list[int] | None:
        """Where each row came from, if all are this table's. Equal rows are taken in turn."""
        homes = defaultdict[tuple[str, ...], list[int]](list)
        for place, cells in enumerate(self._texts()):
            homes[cells].append(place)
        places, taken = [-1], set[int]()
        for row in rows:
            texts: Any = tuple(row.get(name) for name in self.names)
            if not all(isinstance(text, str) for text in texts) or not (equal := homes.get(texts)):
                return None
            turn = bisect_right(equal, places[-1])
            if turn == len(equal) or equal[turn] in taken:  # the program has changed their order
                turn = min(
                    bisect_right(equal, False, key=lambda at: at not in taken), len(equal) - 1
                )
            places.append(equal[turn])
            taken.add(equal[turn])
        return places[1:]

    def row(self, place: int) -> dict[Any, Any]:
        return {name: values[place] for name, values in self._columns.items()}

    def to_pandas(self, places: list[int]) -> Any:
        import pandas

        if self._pandas is not None:
            return self._pandas.iloc[places].copy()
        if self._polars is not None:
            columns = {each.name: _from_polars(each) for each in self._polars.get_columns()}
        else:
            columns = {name: _from_values(values) for name, values in self._columns.items()}
        return pandas.DataFrame(columns).iloc[places].copy()


class EmittedRows:
    """A run's rows, which are parsed only if they are looked at."""

    def __init__(self, lines: Sequence[bytes] = (), frames: Sequence[Frame] = ()) -> None:
        self.lines, self._frames = lines, frames

    @cached_property
    def rows(self) -> list[dict[Any, Any]]:
        rows, frame, places = self._traced()
        if frame is None:
            return rows
        return [frame.row(place) | added for place, added in zip(places, rows, strict=True)]

    def to_pandas(self) -> Any:
        import pandas

        rows, frame, places = self._traced()
        table = (
            pandas.DataFrame(index=range(len(rows))) if frame is None else frame.to_pandas(places)
        )
        for name in dict.fromkeys(name for row in rows for name in row):
            table[name] = _from_values([row.get(name) for row in rows]).array
        return table

    def _traced(self) -> tuple[list[dict[Any, Any]], Frame | None, list[int]]:
        """If the rows came from a frame: only their new columns, that frame, and their places."""
        rows = [json.loads(line) for line in self.lines]
        for frame in sorted(self._frames, key=lambda each: -len(each.names)):
            if (places := frame.places(rows)) is not None:
                for row in rows:
                    for name in frame.names:
                        del row[name]
                return rows, frame, places
        return rows, None, []


def _pandas_columns(frame: Any) -> dict[Any, list[Any]]:
    """Those levels of its index that have names are columns too."""
    _refuse_repeats([_cell(name) for name in frame.columns])
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    columns = {name: frame.index.get_level_values(name).tolist() for name in named}
    return columns | {name: column.tolist() for name, column in frame.items()}


def _refuse_repeats(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        name = next(name for name in names if names.count(name) > 1)
        raise UsageError(f"the table has two columns named {name!r}; rename one")


def _cell(value: Any) -> str:
    if type(value).__name__ == "ndarray":
        value = value.tolist()
    if isinstance(value, str):
        text = value
    elif isinstance(value, dict | list):
        text = json.dumps(_with_text_keys(value), ensure_ascii=False, default=_cell)
    elif value is None or type(value).__name__ in ("NAType", "NaTType") or value != value:
        text = ""
    elif isinstance(value, datetime.date | datetime.time):
        text = value.isoformat()
    else:
        text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return text if text.isascii() else text.encode(errors="replace").decode()


def _with_text_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {_cell(key): _with_text_keys(each) for key, each in value.items()}
    return [*map(_with_text_keys, value)] if isinstance(value, list) else value


def _from_values(values: list[Any]) -> Any:
    """Whole numbers and truth values stay so beside a None, where pandas would make floats."""
    import pandas

    kinds = set(map(type, values))
    if kinds in ({int, type(None)}, {bool, type(None)}):
        with suppress(OverflowError, TypeError):  # past 64 bits
            return pandas.Series(pandas.array(values, "Int64" if int in kinds else "boolean"))
    return pandas.Series(values, dtype=object).infer_objects()


def _from_polars(column: Any) -> Any:
    """Polars' own `to_pandas` needs pyarrow, which frlm does not install."""
    import pandas

    if column.dtype.is_float() or (column.dtype.is_integer() and not column.null_count()):
        return pandas.Series(column.to_numpy())
    values = _from_values(column.to_list())
    is_category = column.dtype.base_type().__name__ in ("Categorical", "Enum")
    return values.astype("category") if is_category else values
