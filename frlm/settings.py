"""A run's options and the bounds on old runs: from flags, then FRLM_*, then frlm.toml."""

import logging
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_origin

import msgspec

from frlm.home import Home
from frlm.mask_terms import read_terms
from frlm_protocol.errors import StorageError, UsageError
from frlm_protocol.options import DURATION_UNITS, Options, parse_amount

log = logging.getLogger("frlm.conductor")

VERSION = 1
_CONDUCTORS: dict[str, Any] = {"listen": str, "http": str, "relay": str | tuple[str, ...]}
_TYPES = {field.name: field.type for field in msgspec.structs.fields(Options)}
_UNITS = {
    # 6m could be meant as months, and as minutes it would delete nearly every run.
    "trace_max_age": {unit: size for unit, size in DURATION_UNITS.items() if unit != "m"},
    "trace_max_size": {
        f"{prefix}{kind}B": base**power
        for kind, base in (("", 1000), ("i", 1024))
        for power, prefix in enumerate("KMGT", 1)
    },
}


class TraceBounds(NamedTuple):
    max_age_s: int | None
    max_bytes: int | None


def resolve(home: Home, given: Mapping[str, object]) -> Options:
    """`given` holds flags or keyword arguments. None and () stand for one that was not given."""
    return override(Options(**_options(home)), given)


def policy(home: Home) -> dict[str, Any]:
    """The options that are set, for a conductor to hold its clients to."""
    try:
        Options(**(chosen := _options(home))).policy()
    except UsageError as error:
        log.warning("%s", error)
        raise StorageError("the conductor cannot read its settings; its log says why") from None
    return chosen


def conductor_flags(home: Home) -> dict[str, Any]:
    """Those of `frlm conductor`'s own flags that frlm.toml sets."""
    path, flags = home.path / "frlm.toml", {}
    for name, value in _read(path).items():
        if name in _CONDUCTORS:
            try:
                flags[name] = msgspec.convert(value, _CONDUCTORS[name])
            except msgspec.ValidationError as error:
                raise UsageError(f"{name} in {path} cannot be {value!r}: {error}") from None
    if isinstance(flags.get("relay"), str):
        flags["relay"] = (flags["relay"],)
    return flags


def _options(home: Home) -> dict[str, Any]:
    chosen = {name: each for name, each in _settings(home).items() if name not in _CONDUCTORS}
    for name in _UNITS.keys() & chosen.keys():
        _amount(name, *chosen.pop(name))
    return {name: _convert(name, *source) for name, source in chosen.items()}


def override(options: Options, given: Mapping[str, object]) -> Options:
    changes = {
        name: _convert(name, flag, f"--{name.replace('_', '-')}")
        for name, flag in given.items()
        if flag is not None and flag != ()
    }
    return msgspec.structs.replace(options, **changes)


def trace_bounds(home: Home, age: str | None = None, size: str | None = None) -> TraceBounds:
    """If either flag is given, the settings do not count, so that no more goes than was asked."""
    flags = {"trace_max_age": (age, "--max-age"), "trace_max_size": (size, "--max-size")}
    chosen = {name: each for name, each in flags.items() if each[0] is not None} or _settings(home)
    return TraceBounds(*(_amount(n, *chosen[n]) if n in chosen else None for n in _UNITS))


def _settings(home: Home) -> dict[str, tuple[Any, str]]:
    """Each one's value, and where that is from."""
    path = home.path / "frlm.toml"
    chosen = {name: (value, f"{name} in {path}") for name, value in _read(path).items()}
    for name in (*_TYPES, *_UNITS):
        if value := os.environ.get(variable := f"FRLM_{name.upper()}"):
            chosen[name] = value, variable
    return chosen


def _amount(name: str, value: object, origin: str) -> int:
    """A bare number is refused, since taking it in the wrong unit could delete every run."""
    if (amount := int(parse_amount(str(value), _UNITS[name]) or 0)) < 1:
        raise UsageError(
            f"{origin} cannot be {value!r}: give a number above 0 and one of the units "
            f"{', '.join(_UNITS[name])}"
        )
    return amount


def _read(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read {path}: {error}; mend it, or move it away") from error
    if (version := table.pop("version", VERSION)) != VERSION:
        raise UsageError(
            f"{path} has version {version!r}, and this frlm reads {VERSION}; upgrade frlm"
        )
    return {name.replace("-", "_"): value for name, value in table.items()}


def _convert(name: str, value: object, origin: str) -> Any:
    if name not in _TYPES:
        raise UsageError(f"{origin} is not an option; `frlm ask --help` lists them")
    if name == "mask_terms" and isinstance(value, str | os.PathLike):
        value = read_terms(value, origin)
    elif get_origin(get_args(_TYPES[name])[0]) is tuple and isinstance(value, str):
        # A price has commas of its own.
        value = [part.strip() for part in value.split(";" if name == "price" else ",")]
    try:
        return msgspec.convert(value, _TYPES[name], strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"{origin} cannot be {value!r}: {error}") from None
