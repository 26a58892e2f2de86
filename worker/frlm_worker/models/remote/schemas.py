"""Which JSON Schemas a server can be asked to enforce."""

from typing import Any

import msgspec

REMEMBERED_SCHEMAS = 128  # of those that a server has turned down

_STRICT_KEYWORDS = frozenset(
    {"type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf"}
    | {"$defs", "$ref", "title", "description"}
)


def read_schema(text: str | None) -> dict[str, Any] | None:
    """None if there is nothing to send. The prompt has the schema too, and frlm judges replies."""
    try:
        return msgspec.json.decode(text, type=dict[str, Any]) if text else None
    except (ValueError, RecursionError):
        return None


def is_strict(schema: dict[str, Any]) -> bool:
    """Whether hosted models take it: plain keywords, closed objects, every property required."""
    try:
        return schema.get("type") == "object" and _is_strict(schema)
    except (TypeError, AttributeError, RecursionError):
        return False


def _is_strict(schema: Any) -> bool:
    if not isinstance(schema, dict) or not schema.keys() <= _STRICT_KEYWORDS:
        return False
    if not schema.keys() & {"type", "anyOf", "$ref"}:
        return False
    properties, types = schema.get("properties", {}), schema.get("type", ())
    if "object" in types and (
        schema.get("additionalProperties") is not False
        or set(schema.get("required", ())) != set(properties)
    ):
        return False
    children = [*properties.values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    if "array" in types:
        children.append(schema.get("items"))
    return all(map(_is_strict, children))
