"""The routes under `/v1`: one table, which both serves and describes them."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from starlette.requests import Request
from starlette.responses import Response

from frlm.http import chat, runs
from frlm.http.callers import Caller
from frlm.http.chat_requests import ChatRequest
from frlm.http.replies import ErrorReply
from frlm.result import Result

_TEXT, _QUESTION = "The vault code is 7391.", "What is the vault code?"


class Operation(NamedTuple):
    name: str
    method: str
    path: str
    respond: Callable[[Request, Caller], Awaitable[Response]]
    summary: str
    gives: Any = None
    takes: Any = None
    status: int = 200
    events: tuple[Any, ...] = ()  # the data of its server-sent events
    errors: tuple[int, ...] = ()  # but for those that any route, or any body, can meet
    resumes: bool = False  # by Last-Event-ID
    example: dict[str, Any] | None = None  # of a body


OPERATIONS = (
    Operation("listModels", "GET", "/v1/models", chat.models, "List the one model", chat.ModelList),
    Operation(
        "getModel", "GET", "/v1/models/{model}", chat.model, "Describe a model", chat.Model,
        errors=(404,),
    ),
    Operation(
        "createChatCompletion", "POST", "/v1/chat/completions", chat.complete,
        "Answer the last user message from the others", chat.Completion,
        takes=ChatRequest, events=(chat.Chunk, ErrorReply), errors=(404, 502),
        example={
            "model": "frlm",
            "messages": [{"role": "user", "content": text} for text in (_TEXT, _QUESTION)],
        },
    ),
    Operation(
        "startRun", "POST", "/v1/runs", runs.start, "Start a run", runs.Run,
        takes=runs.NewRun, status=202, errors=(403,), example={"query": _QUESTION, "text": _TEXT},
    ),
    Operation(
        "listRuns", "GET", "/v1/runs", runs.listing, "List this token's runs, newest first",
        runs.RunList,
    ),
    Operation(
        "getRun", "GET", "/v1/runs/{run}", runs.show, "Describe a run, with its result", runs.Run,
        errors=(404,),
    ),
    Operation(
        "followRun", "GET", "/v1/runs/{run}/events", runs.events,
        "Follow a run: progress and rows events, then a result or an error",
        events=(runs.Progress, runs.Rows, Result, ErrorReply), errors=(400, 404), resumes=True,
    ),
    Operation(
        "cancelRun", "POST", "/v1/runs/{run}/cancel", runs.cancel,
        "Stop a run. One that has ended stays as it is", runs.Run,
        errors=(404,),
    ),
    Operation(
        "deleteRun", "DELETE", "/v1/runs/{run}", runs.delete,
        "Delete a run, and erase the text that no other run holds", runs.Deleted,
        errors=(404, 409),
    ),
)  # fmt: skip
