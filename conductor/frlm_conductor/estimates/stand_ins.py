"""Answers of the right shape and no meaning, which keep a program going through a dry run."""

import base64
import json
import random
import re
from typing import Any

from frlm_protocol.calls import BYTES_PER_TOKEN, TOOL_PREFIX, Request
from frlm_protocol.embeddings import DIMENSIONS, EMBEDDER, SEPARATOR

REPLY_TOKENS = 150
ROOT_REPLY_TOKENS = 400
ROOT_TURNS = 6
_LABEL_TOKENS = 4
_MAX_SCHEMA_NODES = 10_000
_MAX_LEAST_CHARS = 1000

_LOOK = "print(len(files), 'some text ' * 200)"
_READ_ALL = "notes = llm_query_batched([(query, part) for part in chunks()])"


def reply_tokens(request: Request) -> int:
    """How long a real reply is taken to be."""
    if request.history:
        return ROOT_REPLY_TOKENS
    usual = _LABEL_TOKENS if request.labels else REPLY_TOKENS
    return min(usual, request.max_tokens or usual)


def stand_in(request: Request, number: int) -> str:
    """Texts differ by `number`, or prompts that are made of them would pass for repeats."""
    if request.history:
        # Older turns may have been dropped, so the last one says how many there were.
        earlier = [turn.content for turn in request.history if turn.role == "assistant"]
        last = re.match(r"\d+", earlier[-1]) if earlier else None
        return _root_turn(int(last[0]) + 1 if last else 1)
    if request.labels:
        return request.labels[number % len(request.labels)]
    if request.schema:
        schema = json.loads(request.schema)
        return json.dumps(_Least(schema).value(schema))
    if request.model == EMBEDDER:
        size = DIMENSIONS * (request.prompt.count(SEPARATOR) + 1)
        return base64.b64encode(random.Random(number).randbytes(size)).decode()
    if (request.model or "").startswith(TOOL_PREFIX):
        return "0"  # reads as text, as a number and as JSON
    return _filler(number, reply_tokens(request))


def _filler(number: int, tokens: int) -> str:
    return f"{number} {'some text ' * tokens}"[: tokens * BYTES_PER_TOKEN]


def _root_turn(turn: int) -> str:
    """A root that looks around, reads the whole context once, and looks at what came back."""
    code = "FINAL('done')" if turn >= ROOT_TURNS else _READ_ALL if turn == 2 else _LOOK
    return f"{_filler(turn, ROOT_REPLY_TOKENS)}\n```python\n{code}  # turn {turn}\n```"


class _Least:
    """About the least value that fits a schema. Patterns and formats are not met."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self._nodes_left = _MAX_SCHEMA_NODES

    def value(self, schema: Any, depth: int = 0) -> Any:
        self._nodes_left -= 1
        if not isinstance(schema, dict) or self._nodes_left < 0 or depth > 32:
            return None
        if "const" in schema or schema.get("enum"):
            return schema["const"] if "const" in schema else schema["enum"][0]
        if "$ref" in schema:
            return self.value(self._follow(schema["$ref"]), depth + 1)
        choices = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
        if choices and "type" not in schema:
            return self.value(choices[0], depth + 1)
        kind = schema.get("type", "object" if "properties" in schema else "null")
        match kind[0] if isinstance(kind, list) else kind:
            case "object":
                fields = schema.get("properties", {})
                names = [*fields, *schema.get("required", ())]
                return {name: self.value(fields.get(name), depth + 1) for name in names}
            case "array":
                size = int(min(schema.get("minItems", 0), self._nodes_left))
                return [self.value(schema.get("items"), depth + 1) for _ in range(size)]
            case "string":
                return "x" * int(min(schema.get("minLength", 1), _MAX_LEAST_CHARS))
            case "integer" | "number":
                return schema.get("minimum", schema.get("exclusiveMinimum", -1) + 1)
            case "boolean":
                return False
        return None

    def _follow(self, reference: str) -> Any:
        target = self._root
        for name in reference.split("/")[1:]:
            target = target.get(name) if isinstance(target, dict) else None
        return target
