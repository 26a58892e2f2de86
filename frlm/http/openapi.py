"""The OpenAPI description, made from the table of routes and the types that it names."""

import json
import re
from functools import cache
from http import HTTPStatus
from typing import Any

import msgspec

from frlm.http.chat import AssistantMessage
from frlm.http.history import ListedRun
from frlm.http.operation import Operation
from frlm.http.replies import ErrorReply
from frlm.http.routes import OPERATIONS
from frlm.http.sessions import KEY_HEADER
from frlm_protocol.runs import Reader

_ANY_ROUTE = (401, 403, 429, 503)
_ANY_BODY = (400, 408, 413)
_TEXT = {"type": "string"}
_REFERENCE = "#/components/schemas/{name}"
# Generated clients use a schema's name, so a class that is renamed keeps its old one here.
PUBLISHED_NAMES: dict[type, str] = {
    AssistantMessage: "Said",
    ListedRun: "RunSummary",
    Reader: "Reader",
}


@cache
def description() -> dict[str, Any]:
    named = [shape for each in OPERATIONS for shape in (each.takes, each.gives, *each.events)]
    shapes = list(dict.fromkeys(filter(None, named)))
    references, schemas = msgspec.json.schema_components(shapes, ref_template=_REFERENCE)
    by_shape = dict(zip(shapes, references, strict=True))
    paths: dict[str, dict[str, Any]] = {}
    for each in OPERATIONS:
        paths.setdefault(each.path, {})[each.method.lower()] = _operation(each, by_shape)
    whole = {
        "openapi": "3.1.0",
        "info": {"title": "frlm", "version": "1"},
        "paths": paths,
        "security": [{"token": []}, {"session": []}],
        "components": {
            "schemas": schemas,
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer"},
                "session": {
                    "type": "apiKey",
                    "in": "header",
                    "name": KEY_HEADER,
                    "description": "With its cookie. POST /v1/session gives both.",
                },
            },
        },
    }
    text = json.dumps(whole)
    for shape, name in PUBLISHED_NAMES.items():  # as a key, a title or a reference
        text = re.sub(rf'(?<=["/]){shape.__name__}(?=")', name, text)
    return dict(json.loads(text))


def _operation(operation: Operation, by_shape: dict[Any, Any]) -> dict[str, Any]:
    def content(shape: Any) -> dict[str, Any]:
        return {"application/json": {"schema": by_shape[shape]}} if shape else {}

    good: dict[str, Any] = content(operation.gives) | {kind: {} for kind in operation.media}
    if operation.events:
        # OpenAPI 3.1 has no way to say what a stream's events hold.
        names = ", ".join(PUBLISHED_NAMES.get(each, each.__name__) for each in operation.events)
        good["text/event-stream"] = {"schema": {"description": f"Each event is one of: {names}"}}
    contents = {operation.status: good}
    errors = _ANY_BODY if operation.takes or operation.takes_file else (400,)
    for status in (*operation.errors, *_ANY_ROUTE, *errors):
        contents[status] = content(ErrorReply)
    responses = {
        str(status): {"description": HTTPStatus(status).phrase, "content": contents[status]}
        for status in sorted(contents)
    }
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": _TEXT}
        for name in re.findall(r"{(\w+)}", operation.path)
    ]
    if operation.query:
        (shape,) = msgspec.json.schema(operation.query)["$defs"].values()
        parameters += [
            {"name": name, "in": "query", "required": name in shape["required"], "schema": schema}
            for name, schema in shape["properties"].items()
        ]
    if operation.resumes:
        parameters.append({"name": "Last-Event-ID", "in": "header", "schema": _TEXT})
        responses["204"] = {"description": "That event was the last"}
    described = {
        "operationId": operation.name,
        "summary": operation.summary + ". For the owner alone" * operation.owner_only,
        "parameters": parameters,
        "responses": responses,
    }
    if operation.takes:
        body = {"schema": by_shape[operation.takes], "example": operation.example}
        described["requestBody"] = {"required": True, "content": {"application/json": body}}
    if operation.takes_file:
        described["requestBody"] = {"content": {"application/octet-stream": {}}}
    return described
