"""A run's options, from flags, then FRLM_* variables, then frlm.toml in FRLM_HOME."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

import msgspec

from frlm.home import Home
from frlm_protocol.errors import UsageError
from frlm_protocol.options import Options

VERSION = 1
_TYPES = {field.name: field.type for field in msgspec.structs.fields(Options)}


def resolve(home: Home, given: Mapping[str, object]) -> Options:
    """`given` holds flags or keyword arguments. None and () stand for one that was not given."""
    path = home.path / "frlm.toml"
    chosen = {name: (value, f"{name} in {path}") for name, value in _read(path).items()}
    for name in _TYPES:
        if value := os.environ.get(variable := f"FRLM_{name.upper()}"):
            chosen[name] = value, variable
    options = Options(**{name: _convert(name, *source) for name, source in chosen.items()})
    return override(options, given)


def override(options: Options, given: Mapping[str, object]) -> Options:
    changes = {
        name: _convert(name, flag, f"--{name.replace('_', '-')}")
        for name, flag in given.items()
        if flag is not None and flag != ()
    }
    return msgspec.structs.replace(options, **changes)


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
    if get_origin(get_args(_TYPES[name])[0]) is tuple and isinstance(value, str):
        # A price has commas of its own.
        value = [part.strip() for part in value.split(";" if name == "price" else ",")]
    try:
        return msgspec.convert(value, _TYPES[name], strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"{origin} cannot be {value!r}: {error}") from None
