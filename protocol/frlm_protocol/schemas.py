"""JSON Schema checks that fetch nothing and always end.

A program writes the schema and a model the value, and both are checked outside any sandbox. So
every keyword runs against a deadline, and those that jsonschema could spend unbounded time in are
replaced.
"""

import functools
import math
import time
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from datetime import datetime
from typing import Any

import jsonschema
import msgspec
import regex
from jsonschema import SchemaError, ValidationError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from frlm_protocol.calls import Failure, Kind

MAX_SCHEMA_CHARS = 64 * 2**10
MAX_DEPTH = 64
MAX_PATTERN_REPEATS = 100_000
PATTERN_TIMEOUT_S = 0.1
VALIDATION_CPU_S = 1.0
CACHED_SCHEMAS = 128
QUOTED_CHARS = 200

_Errors = Iterator[ValidationError]
_deadline: ContextVar[float] = ContextVar("deadline")
# A reference that loops, a pointer through a scalar and a number too large for a float end so.
_UNUSABLE = (ValueError, TypeError, AttributeError, ArithmeticError, RecursionError, Unresolvable)


def check_schema(schema_text: str) -> Failure | None:
    if len(schema_text) > MAX_SCHEMA_CHARS:
        return Failure(
            Kind.REFUSED,
            f"the schema has {len(schema_text):,} characters, over the limit of "
            f"{MAX_SCHEMA_CHARS:,}; shorten it",
        )
    validator = _validator(schema_text)
    return validator if isinstance(validator, Failure) else None


def read_value(schema_text: str, text: str, *, checks_dates: bool = False) -> str | Failure:
    if refusal := check_schema(schema_text):
        return refusal
    try:
        value = _decode(_unfenced(text))
    except ValueError as error:
        return Failure(Kind.INVALID, f"the reply is not usable JSON: {_brief(error)}")
    _deadline.set(time.thread_time() + VALIDATION_CPU_S)
    validator = _validator(schema_text)
    if checks_dates:
        validator = validator.evolve(format_checker=_date_checker())
    try:
        misfit = next(validator.iter_errors(value), None)
    except TimeoutError:
        return Failure(
            Kind.REFUSED,
            f"checking the reply took over {PATTERN_TIMEOUT_S} s for a pattern or "
            f"{VALIDATION_CPU_S} s in all; simplify the schema",
        )
    except _UNUSABLE as error:
        return Failure(Kind.REFUSED, f"the schema cannot be applied: {_brief(error)}")
    if misfit:
        where = _brief(misfit.json_path)
        return Failure(
            Kind.INVALID, f"the reply does not fit the schema at {where}: {_brief(misfit.message)}"
        )
    return msgspec.json.encode(value).decode()


@functools.cache
def _date_checker() -> jsonschema.FormatChecker:
    """It takes a time with no zone, as Pydantic and dataclasses do."""
    checker = jsonschema.FormatChecker(["date"])
    checker.checks("date-time", ValueError)(
        lambda value: not isinstance(value, str) or bool(datetime.fromisoformat(value))
    )
    return checker


def _unfenced(text: str) -> str:
    """What stands in the text's one code fence, unless the text is JSON already."""
    if text.count("```") < 2 or text.lstrip().startswith(("{", "[", '"')):
        return text
    inside = text[text.index("```") + 3 : text.rindex("```")]
    return inside[4:] if inside[:4].lower() == "json" else inside


def _decode(text: str) -> Any:
    too_deep = ValueError(f"it nests more than {MAX_DEPTH} deep")
    try:
        value = msgspec.json.decode(text)
    except RecursionError:
        raise too_deep from None
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        nests = [each for each in level if isinstance(each, dict | list)]
        if not nests:
            return value
        level = [x for nest in nests for x in (nest.values() if isinstance(nest, dict) else nest)]
    raise too_deep


@functools.lru_cache(CACHED_SCHEMAS)
def _validator(schema_text: str) -> Any:
    """A validator, or the Failure that says why there is none."""
    try:
        schema = _decode(schema_text)
        draft: Any = jsonschema.Draft202012Validator
        if isinstance(schema, dict):
            draft = validators.validator_for(schema, default=draft)
        _prepare(schema, draft)
    except SchemaError as error:
        return Failure(Kind.REFUSED, f"the schema is not valid: {_brief(error.message)}")
    except Unresolvable as error:
        return Failure(Kind.REFUSED, f"the schema's $ref {_brief(error.ref)!r} points at nothing")
    except (*_UNUSABLE, regex.error) as error:
        return Failure(Kind.REFUSED, f"the schema is not valid: {_brief(error)}")
    return _bounded(draft)(schema, registry=Registry())  # an empty registry retrieves nothing


def _prepare(schema: Any, draft: Any) -> None:
    """Checks every subschema that validation can reach, and takes away its `$schema`.

    On meeting that keyword jsonschema would go back to its own, unbounded validator.
    """
    draft.check_schema(schema, format_checker=None)
    dialect = specification_with(draft.ID_OF(draft.META_SCHEMA))
    registry: Registry[Any] = Registry()
    nested = [(schema, registry.resolver_with_root(dialect.create_resource(schema)))]
    referred: list[Any] = []
    seen: set[int] = set()
    keywords: set[str] = set()
    while nested or referred:
        checked = bool(nested)
        node, resolver = (nested or referred).pop()
        if id(node) in seen:
            continue
        seen.add(id(node))
        if not checked:
            draft.check_schema(node, format_checker=None)
        if not isinstance(node, dict):
            continue
        node.pop("$schema", None)
        keywords.update(node)
        for pattern in (node.get("pattern", ""), *node.get("patternProperties", ())):
            _compile(pattern)
        for reference in (node[key] for key in ("$ref", "$dynamicRef") if key in node):
            if not reference.startswith("#"):
                raise ValueError(f"a $ref must start with '#'; put {reference!r} under $defs")
            target = resolver.lookup(reference)
            referred.append((target.contents, target.resolver))
        for child in dialect.subresources_of(node):
            if isinstance(child, dict):
                nested.append((child, resolver.in_subresource(dialect.create_resource(child))))
    if {"patternProperties", "unevaluatedProperties"} <= keywords:
        raise ValueError(
            "use additionalProperties with patternProperties, not unevaluatedProperties"
        )


@functools.cache
def _bounded(draft: Any) -> Any:
    keywords = draft.VALIDATORS | {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "uniqueItems": _unique_items,
    }
    extend: Any = validators.extend
    return extend(draft, {name: _timed(check) for name, check in keywords.items()})


def _timed(check: Callable[..., _Errors]) -> Callable[..., _Errors]:
    def timed(*arguments: Any) -> _Errors:
        _check_deadline()
        return check(*arguments)

    return timed


def _check_deadline() -> None:
    if time.thread_time() > _deadline.get():
        raise TimeoutError


def _compile(pattern: str) -> regex.Pattern[str]:
    # Compiling has no timeout and unrolls counted repeats, which multiply when groups nest.
    counts = regex.findall(r"(\)?)\{(\d+)", pattern)
    of_groups = math.prod(max(int(count), 1) for group, count in counts if group)
    of_atoms = max(sum(int(count) for group, count in counts if not group), 1)
    if of_groups * of_atoms > MAX_PATTERN_REPEATS:
        raise ValueError(f"a pattern repeats over {MAX_PATTERN_REPEATS:,} times; use minLength")
    return regex.compile(pattern)


def _matches(pattern: str, text: str) -> bool:
    _check_deadline()
    return bool(_compile(pattern).search(text, timeout=PATTERN_TIMEOUT_S, concurrent=False))


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> _Errors:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, patterns: Any, value: Any, schema: Any) -> _Errors:
    for key in value if isinstance(value, dict) else ():
        for pattern, subschema in patterns.items():
            if _matches(pattern, key):
                yield from validator.descend(value[key], subschema, path=key)


def _additional_properties(validator: Any, subschema: Any, value: Any, schema: Any) -> _Errors:
    named, patterns = schema.get("properties", ()), schema.get("patternProperties", ())
    for key in value if isinstance(value, dict) else ():
        if key in named or any(_matches(pattern, key) for pattern in patterns):
            continue
        if subschema is False:
            yield ValidationError(f"the property {key!r} is not allowed")
        else:
            yield from validator.descend(value[key], subschema, path=key)


def _unique_items(validator: Any, wanted: bool, value: Any, schema: Any) -> _Errors:
    if wanted and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
        yield ValidationError("an item is repeated")


def _hashable(value: Any) -> Hashable:
    """Equal exactly when the JSON values are: 1 equals 1.0, but not true."""
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return isinstance(value, bool), value


def _brief(cause: object) -> str:
    text = str(cause)
    if len(text) > QUOTED_CHARS:
        text = f"{text[: QUOTED_CHARS // 2]}...{text[-QUOTED_CHARS // 2 :]}"
    return "".join(char if char.isprintable() else " " for char in text)
