"""The routes under `/v1`: one table, which both serves and describes them."""

from frlm.http import chat, console_routes, new_runs, runs
from frlm.http.chat_requests import ChatRequest
from frlm.http.operation import Operation
from frlm.http.replies import ErrorReply
from frlm.result import Result
from frlm_protocol.runs import Estimate

_TEXT, _QUESTION = "The vault code is 7391.", "What is the vault code?"


OPERATIONS = (
    Operation("listModels", "GET", "/v1/models", chat.models, "List the models", chat.ModelList),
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
        "startRun", "POST", "/v1/runs", new_runs.start, "Start a run", runs.Run,
        takes=runs.NewRun, status=202, errors=(404,), example={"query": _QUESTION, "text": _TEXT},
    ),
    Operation(
        "estimateRun", "POST", "/v1/estimates", new_runs.estimate,
        "Say what a run would take, and call no model", Estimate,
        takes=runs.NewRun, errors=(404, 409), example={"query": _QUESTION, "text": _TEXT},
    ),
    Operation(
        "resumeRun", "POST", "/v1/runs/{run}/resume", new_runs.resume,
        "Go on with a run that has stopped, and ask again what failed", runs.Run,
        takes=new_runs.Resumption, status=202, errors=(404, 409), example={},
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
    *console_routes.OPERATIONS,
)  # fmt: skip
