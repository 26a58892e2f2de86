"""`schema=` a Pydantic model or a dataclass: its JSON Schema, and the answer as one of them."""

import dataclasses
import json
from collections.abc import Callable
from typing import Any, get_origin

import msgspec

from frlm.client.keywords import Options
from frlm.result import Result
from frlm_protocol.errors import UsageError
from frlm_protocol.runs import CHECK_ANSWER


def spell_out_schema(options: Options) -> None:
    if get_origin(kind := options.get("schema")):
        raise UsageError(f"schema= cannot be {kind}; give a class that has a field of that type")
    if isinstance(kind, type):
        options["schema"] = _schema_of(kind)


def _schema_of(kind: Any) -> dict[str, Any]:
    try:
        if hasattr(kind, "model_json_schema"):
            return dict(kind.model_json_schema())
        if not dataclasses.is_dataclass(kind):
            raise TypeError("it is neither a Pydantic model nor a dataclass")
        schema = msgspec.json.schema(kind)
    except (TypeError, NameError, RuntimeError) as error:
        raise UsageError(f"schema= cannot be {kind.__name__}: {error}") from None
    # Model servers want the object at the top. Its definition stays if a field refers to it.
    reference, definitions = schema["$ref"], schema["$defs"]
    name = reference.rpartition("/")[2]
    top = (
        definitions[name] if f'"{reference}"' in json.dumps(definitions) else definitions.pop(name)
    )
    return {**top, "$defs": definitions} if definitions else dict(top)


def checker(kind: Any) -> Callable[[str], str | None]:
    """The tool through which a root hears what the class's own checks say, and can try again."""

    def check(final: str) -> str | None:
        try:
            _instance(kind, final)
        except ValueError as error:
            return f"it is not a {kind.__name__}: {error!s:.2000}"
        return None

    check.__name__ = CHECK_ANSWER
    return check


def _instance(kind: Any, text: str) -> Any:
    if hasattr(kind, "model_validate_json"):
        return kind.model_validate_json(text)
    return msgspec.convert(json.loads(text), kind)


def typed(result: Result, kind: Any) -> Result:
    """A class may check more than its schema says, and a value that it refuses is no answer."""
    if result.answer is None:
        return result
    try:
        answer = _instance(kind, json.dumps(result.answer))
    except ValueError as error:
        why = f"the answer {result.answer!r:.200} is not a {kind.__name__}: {error}"
        return dataclasses.replace(result, status="failed", answer=None, error=why)
    return dataclasses.replace(result, answer=answer)
