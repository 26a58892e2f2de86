"""`/v1/chat/completions` and `/v1/models`: a run, as OpenAI's clients see a model."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import trio
from msgspec import UNSET, Struct, UnsetType
from starlette.requests import Request
from starlette.responses import Response

from frlm.http.callers import Caller
from frlm.http.chat_requests import MODEL, ChatRequest, is_conversation
from frlm.http.options import keywords
from frlm.http.replies import Problem, invalid, reply
from frlm.http.streams import Emit, EventStream, unless_left
from frlm.result import Result, remarks
from frlm_protocol.errors import UsageError
from frlm_protocol.runs import Program

NO_ANSWER = "No answer was found."

_PROGRAM = Program("chat.py", Path(__file__).with_name("chat_program.py").read_text("utf-8"))
_CONVERSATION = Program(
    _PROGRAM.name, _PROGRAM.source.replace("IS_CONVERSATION = False", "IS_CONVERSATION = True")
)
_Finish = Literal["stop", "length"]


class Model(Struct, tag_field="object", tag="model"):
    id: str
    created: int
    owned_by: str


class ModelList(Struct, tag_field="object", tag="list"):
    data: list[Model]


class Usage(Struct):
    """The tokens of all the run's model calls."""

    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class AssistantMessage(Struct):
    role: Literal["assistant"] | UnsetType = UNSET
    content: str | UnsetType | None = UNSET
    refusal: str | UnsetType | None = UNSET


class Choice(Struct):
    """`length` means that the run was partial."""

    message: AssistantMessage
    finish_reason: _Finish
    index: int = 0
    logprobs: None = None


class ChunkChoice(Struct):
    delta: AssistantMessage
    finish_reason: _Finish | None = None
    index: int = 0
    logprobs: None = None


class Completion(Struct, tag_field="object", tag="chat.completion"):
    """`frlm` is the run's whole result, with its sources and gaps."""

    id: str
    created: int
    model: str
    choices: list[Choice]
    usage: Usage
    frlm: Result


class Chunk(Struct, tag_field="object", tag="chat.completion.chunk"):
    id: str
    created: int
    model: str
    choices: list[ChunkChoice]
    usage: Usage | UnsetType | None = UNSET
    frlm: Result | UnsetType = UNSET


async def models(request: Request, caller: Caller) -> Response:
    names = [MODEL, *(f"{MODEL}/{name}" for name in await caller.program_names())]
    return reply(ModelList([Model(name, 0, MODEL) for name in names]))


async def model(request: Request, caller: Caller) -> Response:
    await _program_of(name := request.path_params["model"], caller)
    return reply(Model(name, 0, MODEL))


async def complete(request: Request, caller: Caller) -> Response:
    chat = await _start(request, caller)
    cancel = partial(caller.client.cancel, chat.run)
    if chat.streams:
        return EventStream(chat.stream, on_left=cancel)
    completion = await unless_left(request.receive, chat.completion)
    if completion is None:
        await cancel()
    return reply(completion)


async def _program_of(model: str, caller: Caller) -> Program | None:
    if model == MODEL:
        return None
    if model.startswith(f"{MODEL}/"):
        with suppress(UsageError):
            return await caller.program(model.partition("/")[2])
    message = f"there is no model {model!r:.80} here; ask for {MODEL!r}, or one in /v1/models"
    raise Problem(404, "model_not_found", message, "model")


async def _start(request: Request, caller: Caller) -> "_Chat":
    """Starts the run. The body is freed when this returns, and not held while the run lasts."""
    async with caller.front.bodies.read(request, ChatRequest) as asked:
        named = await _program_of(asked.model, caller)
        asked.check()
        schema = asked.answer_schema()
        question, context = await trio.to_thread.run_sync(asked.question_and_context)
        options = keywords(asked.options)
        if not named:
            schema = options["schema"] = schema or options["schema"]
        if asked.seed is not None:
            options["seed"] = asked.seed % 2**32
        program = _CONVERSATION if is_conversation(context) else _PROGRAM if schema else None
        if named:  # it has only its text to go on, so a lone message is that too
            program, context = named, context or {"1-user": question}
        elif options["param"]:
            raise invalid(f"options.param is for a model such as {MODEL}/NAME", "options.param")
        if follows := asked.follows and asked.follows.removeprefix("chatcmpl-"):
            program, context = named, {}
        return _Chat(
            caller,
            await caller.start(
                question, program, context, options, transient=True, follows=follows
            ),
            int(time.time()),
            asked.model,
            stops=[asked.stop] if isinstance(asked.stop, str) else asked.stop or [],
            wants_json=schema is not None,
            streams=bool(asked.stream),
            streams_usage=bool(asked.stream_options and asked.stream_options.include_usage),
        )


@dataclass(frozen=True)
class _Chat:
    caller: Caller
    run: str
    created: int
    model: str
    stops: list[str]
    wants_json: bool
    streams: bool
    streams_usage: bool

    async def completion(self) -> Completion:
        result = await self.caller.client.attach(self.run)
        if result.status == "failed" or result.error:
            raise _failure(result)
        choice = Choice(self._said(result), "stop" if result.status == "complete" else "length")
        read, written = result.usage.input_tokens, result.usage.output_tokens
        return Completion(*self._head(), [choice], Usage(read, written, read + written), result)

    async def stream(self, emit: Emit) -> None:
        """A run has no answer until it ends, so the text comes in one chunk."""
        chunk = partial(Chunk, *self._head(), usage=None if self.streams_usage else UNSET)
        await emit(chunk([ChunkChoice(AssistantMessage("assistant"))]))
        async with self.caller.noticing_revocation():
            whole = await self.completion()
        said, finish = whole.choices[0].message, whole.choices[0].finish_reason
        await emit(
            chunk([ChunkChoice(AssistantMessage(content=said.content, refusal=said.refusal))])
        )
        await emit(chunk([ChunkChoice(AssistantMessage(), finish)], frlm=whole.frlm))
        if self.streams_usage:
            await emit(chunk([], usage=whole.usage))
        await emit("[DONE]")

    def _head(self) -> tuple[str, int, str]:
        return f"chatcmpl-{self.run}", self.created, self.model

    def _said(self, result: Result) -> AssistantMessage:
        answer, is_whole = result.answer, result.status == "complete"
        if answer is None:
            text = NO_ANSWER if is_whole else "No answer in what could be read."
            text = " ".join([text, *remarks(result)])
            if self.wants_json:
                return AssistantMessage("assistant", None, text)
        elif self.wants_json:
            return AssistantMessage("assistant", json.dumps(answer, ensure_ascii=False), None)
        else:
            text = answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)
            text = text[: min((text.index(s) for s in self.stops if s and s in text), default=None)]
        if not is_whole:  # few chat programs show a finish_reason
            why = f"was stopped by {result.stopped_by}" if result.stopped_by else "has gaps"
            text += f"\n\n[Incomplete: run {result.run} {why}.]"
        return AssistantMessage("assistant", text, None)


def _failure(result: Result) -> Problem:
    headers = {"X-Should-Retry": "false"}  # OpenAI's clients would pay for the run twice more
    if result.stopped_by in ("quota", "team-quota"):
        message = f"run {result.run} met this token's {result.stopped_by}; try after midnight UTC"
        return Problem(429, "insufficient_quota", message, headers=headers)
    why = (result.error or "").strip().rpartition("\n")[2]  # the end of a traceback
    message = f"the run failed: {why} (GET /v1/runs/{result.run} has more)"
    return Problem(502, "run_failed", message, headers=headers)
