"""The `ollama:` backend. Only Ollama's native API can be told not to cut a long prompt."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Any, TypeVar

import msgspec
import trio
from msgspec import Struct

from frlm_protocol.calls import DEFAULT_WINDOW_TOKENS, Count, Kind, ModelInfo, Request
from frlm_protocol.errors import ModelError
from frlm_protocol.makers import closed_model
from frlm_worker.models.backend import Backend, ModelOptions, ModelSpec, check_window
from frlm_worker.models.reasoning import thinking_temperature
from frlm_worker.models.remote.faults import ErrorBody, rejected
from frlm_worker.models.remote.http import Broken, Client, Unreachable
from frlm_worker.models.remote.native import NativeBackend
from frlm_worker.models.remote.pictures import encoded_picture
from frlm_worker.models.remote.probes import positive, probe, reach
from frlm_worker.models.remote.replies import Completion
from frlm_worker.models.remote.servers import choose_server
from frlm_worker.models.specs import MAX_NAME_CHARS

OLDEST_VERSION = (0, 12, 6)  # older ones ignore `truncate` and `shift`
ASK_TIMEOUT_S = 10
CLOUD_HOST = "ollama.com"
ROOT_WINDOW_TOKENS = 16_384  # room for some turns, and for reasoning within a quarter of it

_CLOUD_TAG = re.compile(r":\s*([^:/]*-)?cloud\s*$", re.IGNORECASE)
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
    capabilities: list[str] | None = None


@asynccontextmanager
async def open_backend(spec: ModelSpec, options: ModelOptions) -> AsyncIterator[Backend]:
    server = choose_server(spec, options, os.environ)
    with closing(Client(server, server.authorization())) as client:
        hosted = await reach(client)
        version = _decode(client, await _ask(client, "/api/version"), _Version).version
        if not refuses_long_prompts(version):
            oldest = ".".join(map(str, OLDEST_VERSION))
            raise ModelError(
                f"Ollama at {server.name} is version {server.quote(version)}, which cuts "
                f"long prompts silently; upgrade it to {oldest} or later"
            )
        yield await open_model(client, spec.name, options, hosted=hosted)


def refuses_long_prompts(version: str) -> bool:
    return tuple(map(int, re.findall(r"[0-9]{1,9}", version)[:3])) >= OLDEST_VERSION


def is_cloud_name(name: str) -> bool:
    """Whether Ollama passes calls for this name on to its own cloud, whatever it has pulled."""
    return _CLOUD_TAG.search(name) is not None


async def open_model(client: Client, name: str, options: ModelOptions, *, hosted: bool) -> Backend:
    server = client.server
    if is_cloud_name(name) and server.origin.host != CLOUD_HOST:
        raise _runs_elsewhere(name, f"https://{CLOUD_HOST}")
    shown = await _show(client, name)
    details = shown.details or _Details()
    identity = f"{name}:{server.quote(details.quantization_level)}".rstrip(":")
    info = ModelInfo(
        name=name,
        identity=identity[:MAX_NAME_CHARS],
        window_tokens=await _choose_window(client, name, shown, options),
        server=server.name,
        # Only a gateway that speaks Ollama's API has no weights to describe.
        hosted=hosted or bool(closed_model(name) and not details.quantization_level),
        api="ollama",
        sees="vision" in (shown.capabilities or ()),
    )
    return OllamaBackend(client, info, shown)


def _runs_elsewhere(name: str, elsewhere: str) -> ModelError:
    return ModelError(
        f"Ollama would pass the text for {name} on to {elsewhere}; "
        "choose a model that it runs itself, or name that server in an openai: spec"
    )


def _parameter(shown: _Shown, name: str) -> str | None:
    """A number that the model's Modelfile sets."""
    written = re.search(rf"^{name}\s+([0-9]{{1,9}}(\.[0-9]+)?)\s*$", shown.parameters, re.MULTILINE)
    return written[1] if written else None


async def _show(client: Client, name: str) -> _Shown:
    shown = _decode(client, await _ask(client, "/api/show", model=name), _Shown)
    if elsewhere := client.server.quote(shown.remote_host):
        raise _runs_elsewhere(name, elsewhere)
    if shown.details is None:
        raise _not_ollama(client, "it did not describe the model")
    return shown


async def _choose_window(client: Client, name: str, shown: _Shown, options: ModelOptions) -> int:
    facts, asked = shown.model_info or {}, options.window_tokens
    longest = positive(facts.get(f"{facts.get('general.architecture')}.context_length"))
    check_window(name, longest, asked)
    written = int(float(_parameter(shown, "num_ctx") or 0))
    window_tokens = (
        asked
        or await _loaded_window(client, name)  # any other would make Ollama load it again
        or written
        or DEFAULT_WINDOW_TOKENS
    )
    if options.root and not asked:
        window_tokens = max(window_tokens, written or ROOT_WINDOW_TOKENS)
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
            with await client.request(server.path + path, question) as response:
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
        error = ErrorBody.read(body)
        raise ModelError(rejected(server, response.status, response.headers, error).message)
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


class _Function(Struct, gc=False):
    name: str
    arguments: Any = None


class _ToolCall(Struct, gc=False):
    function: _Function


class _Message(Struct, gc=False):
    tool_calls: list[_ToolCall] | None = None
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
            self._error = ErrorBody.read(data)
        if line.message:
            self._write(line.message.content, line.message.thinking)
            for call in line.message.tool_calls or ():  # each comes whole
                arguments = msgspec.json.encode(call.function.arguments or {}).decode()
                self._call_tool(None, call.function.name, arguments)
        if line.done:
            self._finish_reason = line.done_reason  # blank if the runner's connection closed
            self._input_tokens, self._output_tokens = line.prompt_eval_count, line.eval_count
            self._done = True


class OllamaBackend(NativeBackend):
    path = "/api/chat"
    completion = OllamaCompletion
    schema_refusals = (Kind.REFUSED, Kind.BROKEN)  # it answers 500 to one that it cannot compile

    def __init__(self, client: Client, info: ModelInfo, shown: _Shown) -> None:
        super().__init__(client, info)
        family = shown.details.family if shown.details else ""
        # gpt-oss cannot stop thinking, and takes only a level.
        self._least_thinking = "low" if family.replace("-", "") == "gptoss" else False
        # None leaves it to the Modelfile, or else to Ollama.
        self._root_temperature = thinking_temperature(f"{info.name} {family}")
        if self._root_temperature is None and "thinking" not in (shown.capabilities or ()):
            self._root_temperature = 0
        elif _parameter(shown, "temperature"):
            self._root_temperature = None

    def _body(self, request: Request) -> dict[str, Any]:
        options: dict[str, float | None] = {
            "num_ctx": self.info.window_tokens,
            "num_predict": request.max_tokens,
        }
        usual = self._root_temperature if request.is_root_turn else 0
        if (
            temperature := usual if request.temperature is None else request.temperature
        ) is not None:
            options["temperature"] = temperature
        messages: list[dict[str, Any]] = [
            {"role": turn.role, "content": turn.content} for turn in request.chat()
        ]
        if picture := encoded_picture(request):
            messages[-1]["images"] = [picture]
        body = {
            "model": self.info.name,
            "messages": messages,
            "stream": True,
            "truncate": False,
            "shift": False,
            "options": options,
        }
        # Unless it is told otherwise, Ollama lets a model think if it can.
        return body if request.is_root_turn else body | {"think": self._least_thinking}

    def _enforcing(self, schema: dict[str, Any]) -> dict[str, Any]:
        return {"format": schema}
