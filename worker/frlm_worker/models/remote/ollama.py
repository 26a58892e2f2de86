"""The `ollama:` backend. Only Ollama's native API can be told not to cut a long prompt."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Any, TypeVar

import msgspec
import trio
from msgspec import Struct

from frlm_protocol.calls import DEFAULT_WINDOW_TOKENS, Count, ModelInfo, Request
from frlm_protocol.errors import ModelError, UsageError
from frlm_protocol.makers import closed_model
from frlm_worker.models.backend import Backend, ModelOptions, ModelSpec
from frlm_worker.models.remote.faults import Complaint, rejected
from frlm_worker.models.remote.http import Broken, Client, Unreachable
from frlm_worker.models.remote.native import NativeBackend
from frlm_worker.models.remote.probes import positive, probe, reach
from frlm_worker.models.remote.replies import Completion
from frlm_worker.models.remote.servers import choose_server
from frlm_worker.models.specs import MAX_NAME_CHARS

OLDEST_VERSION = (0, 12, 6)  # older ones ignore `truncate` and `shift`
ASK_TIMEOUT_S = 10

_Shape = TypeVar("_Shape")


class _Version(Struct):
    version: str


class _Details(Struct):
    family: str = ""
    quantization_level: str = ""


class _Shown(Struct):
    details: _Details | None = None
    model_info: dict[str, Any] | None = None
    parameters: str = ""
    remote_host: str = ""


@asynccontextmanager
async def open_backend(spec: ModelSpec, options: ModelOptions) -> AsyncIterator[Backend]:
    server = choose_server(spec, options, os.environ)
    with closing(Client(server, server.authorization())) as client:
        hosted = await reach(client)
        await _check_version(client)
        shown = await _show(client, spec.name)
        details = shown.details or _Details()
        identity = f"{spec.name}:{server.quote(details.quantization_level)}".rstrip(":")
        info = ModelInfo(
            name=spec.name,
            identity=identity[:MAX_NAME_CHARS],
            window_tokens=await _choose_window(client, spec.name, shown, options.window_tokens),
            server=server.name,
            # Only a gateway that speaks Ollama's API has no weights to describe.
            hosted=hosted or bool(closed_model(spec.name) and not details.quantization_level),
        )
        yield OllamaBackend(client, info, details.family)


async def _check_version(client: Client) -> None:
    version = _decode(client, await _ask(client, "/api/version"), _Version).version
    if tuple(map(int, re.findall(r"[0-9]{1,9}", version)[:3])) < OLDEST_VERSION:
        raise ModelError(
            f"Ollama at {client.server.name} is version {client.server.quote(version)}, which cuts "
            f"long prompts silently; upgrade it to {'.'.join(map(str, OLDEST_VERSION))} or later"
        )


async def _show(client: Client, name: str) -> _Shown:
    shown = _decode(client, await _ask(client, "/api/show", model=name), _Shown)
    if elsewhere := client.server.quote(shown.remote_host):
        raise ModelError(
            f"Ollama would pass the text for {name} on to {elsewhere}; "
            "choose a model that it runs itself, or name that server in an openai: spec"
        )
    if shown.details is None:
        raise _not_ollama(client, "it did not describe the model")
    return shown


async def _choose_window(client: Client, name: str, shown: _Shown, asked: int | None) -> int:
    facts = shown.model_info or {}
    longest = positive(facts.get(f"{facts.get('general.architecture')}.context_length"))
    if asked and longest and asked > longest:
        raise UsageError(
            f"--window is {asked:,}, but {name} reads at most {longest:,} tokens; lower it"
        )
    written = re.search(r"^num_ctx\s+([0-9]{1,9})\s*$", shown.parameters, re.MULTILINE)
    window_tokens = (
        asked
        or await _loaded_window(client, name)  # any other would make Ollama load it again
        or (int(written[1]) if written else None)
        or DEFAULT_WINDOW_TOKENS
    )
    return min(window_tokens, longest or window_tokens)


async def _loaded_window(client: Client, name: str) -> int | None:
    loaded = (await probe(client, f"{client.server.path}/api/ps", judges_key=False)).get("models")
    for model in loaded if isinstance(loaded, list) else ():
        if isinstance(model, dict) and model.get("name") in (name, f"{name}:latest"):
            return positive(model.get("context_length"))
    return None


async def _ask(client: Client, path: str, *, model: str | None = None) -> bytes:
    """Unlike a probe, this must be answered before any text may be sent."""
    server = client.server
    question = msgspec.json.encode({"model": model}) if model else b""
    try:
        with trio.fail_after(ASK_TIMEOUT_S):
            async with client.request(server.path + path, question) as response:
                body = await response.read()
    except trio.TooSlowError:
        raise _not_ollama(client, f"no answer to {path} within {ASK_TIMEOUT_S} s") from None
    except (Unreachable, Broken) as cause:
        raise _not_ollama(client, str(cause)) from cause
    if response.status == 404 and model:
        raise ModelError(f"Ollama at {server.name} has no model {model}; run `ollama pull {model}`")
    if response.status == 404:
        raise _not_ollama(client, f"it has no {path}")
    if response.status != 200:
        complaint = Complaint.read(body)
        raise ModelError(rejected(server, response.status, response.headers, complaint).message)
    return body


def _decode(client: Client, body: bytes, shape: type[_Shape]) -> _Shape:
    try:
        return msgspec.json.decode(body, type=shape)
    except (ValueError, RecursionError):
        raise _not_ollama(client, "its answer is malformed") from None


def _not_ollama(client: Client, why: str) -> ModelError:
    return ModelError(
        f"the server at {client.server.name} does not answer as Ollama does ({why}); "
        "check the URL, or use an openai: spec"
    )


class _Message(Struct, gc=False):
    content: str | None = None
    thinking: str | None = None


class _Line(Struct, gc=False):
    message: _Message | None = None
    done: bool = False
    done_reason: str | None = None
    prompt_eval_count: Count | None = None
    eval_count: Count | None = None
    error: Any = None


_decode_line = msgspec.json.Decoder(_Line).decode


class OllamaCompletion(Completion):
    def _read(self, data: bytes) -> None:
        line = _decode_line(data)
        if line.error:
            self._error = Complaint.read(data)
        if line.message:
            self._write(line.message.content, line.message.thinking)
        if line.done:
            self._finish_reason = line.done_reason  # blank if the runner's connection closed
            self._input_tokens, self._output_tokens = line.prompt_eval_count, line.eval_count
            self._done = True


class OllamaBackend(NativeBackend):
    path = "/api/chat"
    completion = OllamaCompletion

    def __init__(self, client: Client, info: ModelInfo, family: str) -> None:
        super().__init__(client, info)
        # gpt-oss cannot stop thinking, and takes only a level.
        self._think = "low" if family.replace("-", "") == "gptoss" else False

    def _body(self, request: Request) -> dict[str, Any]:
        return {
            "model": self.info.name,
            "messages": [{"role": turn.role, "content": turn.content} for turn in request.chat()],
            "stream": True,
            "think": self._think,
            "truncate": False,
            "shift": False,
            "options": {
                "num_ctx": self.info.window_tokens,
                "num_predict": request.max_tokens,
                "temperature": request.temperature or 0,
            },
        }

    def _enforcing(self, schema: dict[str, Any]) -> dict[str, Any]:
        return {"format": schema}
