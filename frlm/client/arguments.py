"""The flags that are for the program, checked before a run starts."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from frlm import programs
from frlm.client.inputs import built_in, is_built_in
from frlm_protocol.columns import shared_columns
from frlm_protocol.contexts import Manifest
from frlm_protocol.errors import UsageError
from frlm_protocol.plurals import first_few
from frlm_protocol.runs import Arguments, Options, Program
from frlm_worker.models.specs import is_spec, parse_spec

MAX_LABELS = 1000
MAX_PARAM_CHARS = 2**20
_MAX_NAMED_COLUMNS = 100
_LABELLING = ("classify", "filter", "themes")
# Each flag, with the built-in programs that take it.
_SAVINGS = {
    "fidelity": _LABELLING,
    "margin": ("classify",),
    "escalate": _LABELLING,
    "pack": _LABELLING,
    "examples": ("classify", "filter"),
}

Labels = str | Sequence[str] | Mapping[str, str]


def take_arguments(given: dict[str, Any]) -> Arguments:
    """Takes them out of a run's flags or keywords."""
    values = {name: given.pop(name, None) for name in Arguments.__struct_fields__}
    values["labels"] = None if values["labels"] in (None, ()) else _labels(values["labels"])
    values["schema"] = None if values["schema"] is None else _schema(values["schema"])
    values["param"] = _params(values["param"]) if values["param"] else None
    for field in msgspec.structs.fields(Arguments):
        value = values[field.name]
        try:
            values[field.name] = msgspec.convert(value, field.type, strict=False)
            msgspec.msgpack.encode(value)
        except (ValueError, OverflowError) as error:
            raise UsageError(f"--{field.name} cannot be {value!r:.200}: {error}") from None
    return Arguments(**values)


def take_texts(given: dict[str, Any], name: str) -> tuple[str, ...]:
    """Takes out a flag that can be repeated. In Python, one value may stand alone."""
    if (value := given.pop(name, None)) is None:
        return ()
    many = isinstance(value, Iterable) and not isinstance(value, str)
    return tuple(map(str, value)) if many else (str(value),)


def program_for(arguments: Arguments, named: Program | None, *, has_root: bool) -> Program | None:
    """Labels, with no program and no root to make one, ask for `classify`."""
    has_labels = bool(arguments.labels or arguments.gold or arguments.examples)
    if arguments.sample and (named == built_in("qa") or not (named or has_labels or has_root)):
        raise UsageError("qa searches all of the text, so it takes no --sample; name a --program")
    named = named or (built_in("classify") if has_labels and not has_root else None)
    _check_savings(arguments, named or (None if has_root else built_in("qa")))
    if arguments.param and (named is None or is_built_in(named)):
        raise UsageError("--param is for your own program or a published one; name one")
    if named == built_in("fields") and not (arguments.schema or {}).get("properties"):
        raise UsageError(
            "fields needs a --schema that names them, as in "
            """--schema '{"properties": {"total": {"type": "number"}}}'"""
        )
    if not has_labels and named == built_in("classify"):
        raise UsageError("classify needs --labels A,B or --gold COLUMN, or --examples FILE")
    return named


def _check_savings(arguments: Arguments, program: Program | None) -> None:
    """A flag that would do nothing is refused, since its user counts on what it saves."""
    given = [flag for flag in _SAVINGS if getattr(arguments, flag)]
    for pair in (("fidelity", "margin"), ("fidelity", "pack"), ("margin", "pack")):
        if set(pair) <= set(given):
            raise UsageError("--{} and --{} cannot go together; give one".format(*pair))
    for name in (name for name in programs.NAMES if given and program == built_in(name)):
        for flag in (flag for flag in given if name not in _SAVINGS[flag]):
            raise UsageError(
                f"{name} takes no --{flag}; it is for --program {', '.join(_SAVINGS[flag])}"
            )


def with_escalation(arguments: Arguments, options: Options) -> tuple[Arguments, Options]:
    """`--escalate` with a spec adds that model, and keeps every other call on the first."""
    if not arguments.escalate:
        return arguments, options
    specs, name = options.model, arguments.escalate
    if is_spec(name):
        specs, name = tuple(dict.fromkeys([*specs, name])), parse_spec(name).name
    names = [parse_spec(each).name for each in specs]
    first = [each for each in names if each != name and each != "embedding"]
    only = options.only_model
    if name in names and not only:
        if len(first) != 1:
            raise UsageError(
                f"--escalate needs one other model, with another name than {name!r}, to ask "
                "first; give one --model, or choose it with --only-model"
            )
        only = first[0]
    return replace(arguments, escalate=name), replace(options, model=specs, only_model=only)


def with_columns(arguments: Arguments, manifest: Manifest) -> Arguments:
    """Spells `--column` and `--gold` as the tables do."""
    tables = shared_columns(manifest.documents).values()
    names = list(dict.fromkeys(name for columns in tables for name in columns))
    column, gold = (_column(flag, getattr(arguments, flag), names) for flag in ("column", "gold"))
    if gold and gold == column:
        raise UsageError(f"--column and --gold are both {gold!r}; the model would read the answer")
    return replace(arguments, column=column, gold=gold)


def _column(flag: str, asked: str | None, names: list[str]) -> str | None:
    if asked is None or asked in names:
        return asked
    for name in names:
        if name.strip().casefold() == asked.strip().casefold():
            return name
    if not names:
        raise UsageError(
            f"--{flag} needs a table (CSV, TSV, xlsx or JSON Lines); none was read. "
            "If a .txt file is one, end its name in .tsv or .csv."
        )
    listed = first_few([*map(repr, names)], _MAX_NAMED_COLUMNS)
    raise UsageError(f"--{flag} {asked!r} is not a column. Choose from: {listed}.")


def _params(given: object) -> dict[str, str]:
    """Each value is text, so a program is given the same by every way in."""
    params: dict[str, str] = {}
    if isinstance(given, Mapping):
        pairs = [(key, "=", value) for key, value in given.items()]
    else:
        pairs = [text.partition("=") for text in take_texts({"param": given}, "param")]
    for key, sign, value in pairs:
        if not (key and isinstance(key, str) and sign):
            raise UsageError(f"--param is KEY=VALUE, and {key!r:.80} is not")
        if not isinstance(value, str | int | float):
            raise UsageError(f"--param {key:.80} is text or a number, not {type(value).__name__}")
        if key in params:
            raise UsageError(f"--param has {key!r:.80} twice; give each once")
        params[key] = str(value)
    if sum(map(len, (*params, *params.values()))) > MAX_PARAM_CHARS:
        raise UsageError(
            f"--param holds at most {MAX_PARAM_CHARS:,} characters; put text in a file"
        )
    return params


def _labels(given: Labels) -> dict[str, str]:
    if isinstance(given, Mapping):
        pairs = [(str(name), meaning or "") for name, meaning in given.items()]
    else:
        values = [given] if isinstance(given, str) else given
        items = [item for value in values for item in _items(str(value), alone=len(values) == 1)]
        pairs = [item.partition("=")[::2] for item in items]
    labels = {name.strip(): meaning.strip() for name, meaning in pairs}
    if not labels or "" in labels:
        raise UsageError("--labels has an empty label; write it as in --labels bug,billing")
    if len({name.casefold() for name in labels}) < len(pairs):
        raise UsageError("--labels has the same label twice; give each once")
    if len(labels) > MAX_LABELS:
        raise UsageError(
            f"--labels has {len(labels):,} labels, the limit {MAX_LABELS:,}; give fewer"
        )
    return labels


def _items(value: str, *, alone: bool) -> list[str]:
    """Where the flag is repeated, a definition runs on past commas, up to the next definition."""
    items: list[str] = []
    for piece in value.split(","):
        if not alone and items and "=" in items[-1] and "=" not in piece:
            items[-1] += f",{piece}"
        else:
            items.append(piece)
    return items


def _schema(given: str | os.PathLike[str] | Mapping[str, Any]) -> object:
    from frlm_protocol.schemas import MAX_SCHEMA_CHARS, check_schema  # slow to import

    try:
        if isinstance(given, Mapping):
            text = json.dumps(dict(given))
        elif isinstance(given, str) and given.lstrip().startswith("{"):
            text = given
        else:
            with Path(given).open(encoding="utf-8-sig") as file:
                text = file.read(MAX_SCHEMA_CHARS + 1)
        if refusal := check_schema(text):
            raise UsageError(f"--schema cannot be used: {refusal.message}")
        return json.loads(text)
    except OSError as error:
        raise UsageError(f"--schema is JSON or a file, and {given}: {error.strerror}") from None
    except (TypeError, ValueError) as error:
        raise UsageError(f"--schema is not JSON: {error}") from None
