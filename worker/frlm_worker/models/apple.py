"""The `apple:` backend: Apple's on-device model, through its Python SDK for Foundation Models.

The SDK awaits asyncio's futures, so its calls run on an asyncio loop in a thread of their own.
"""

import asyncio
import importlib
import json
import platform
import sys
import threading
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import trio

from frlm_protocol.calls import Failure, Kind, ModelInfo, Outcome, Reply, Request, Usage
from frlm_protocol.errors import ModelError, UsageError
from frlm_worker.models.backend import Backend, ModelOptions, ModelSpec

T = TypeVar("T")

_KINDS = {
    "ExceededContextWindowSizeError": Kind.TOO_LONG,
    "GuardrailViolationError": Kind.REFUSED,
    "RefusalError": Kind.REFUSED,
    "UnsupportedLanguageOrLocaleError": Kind.REFUSED,
    "UnsupportedGuideError": Kind.REFUSED,
    "InvalidGenerationSchemaError": Kind.REFUSED,
    "DecodingFailureError": Kind.INVALID,
    "RateLimitedError": Kind.BUSY,
    "ConcurrentRequestsError": Kind.BUSY,
    "AssetsUnavailableError": Kind.UNREACHABLE,
}
_UNAVAILABLE = {
    "APPLE_INTELLIGENCE_NOT_ENABLED": "turn on Apple Intelligence in System Settings",
    "DEVICE_NOT_ELIGIBLE": "this Mac does not support Apple Intelligence",
    "MODEL_NOT_READY": "macOS is still downloading it; try again later",
}
_GUIDES = ("description", "enum", "minItems", "maxItems", "minimum", "maximum")
_INSTALL = f"{sys.executable} -m pip install --upgrade apple-fm-sdk"
_END_TOKENS = 2  # by which a reply may count as shorter than it was when it was written


@asynccontextmanager
async def open_backend(spec: ModelSpec, options: ModelOptions) -> AsyncIterator[Backend]:
    if spec.name != "system":
        raise UsageError("a Mac has one on-device model; write it as apple:system")
    sdk = _import_sdk()
    model = sdk.SystemLanguageModel()
    if not hasattr(model, "token_count"):  # the SDK's `__version__` is not kept up to date
        raise ModelError(f"apple: needs version 0.2.1 or later of Apple's SDK: {_INSTALL}")
    is_available, reason = model.is_available()
    if not is_available:
        why = _UNAVAILABLE.get(reason.name, "macOS gives no reason")
        raise ModelError(f"Apple's on-device model is not available: {why}")
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="frlm-apple", daemon=True)
    thread.start()
    try:
        backend = AppleBackend(sdk, model, loop, options.window_tokens)
        try:
            await backend.on_loop(model.token_count("a test"))
        except sdk.FoundationModelsError as error:  # without counts, a cut reply would look whole
            raise ModelError(f"apple: needs macOS 26.4 or later: {error}") from None
        yield backend
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def _import_sdk() -> Any:
    try:
        return importlib.import_module("apple_fm_sdk")
    except ImportError:
        if sys.platform != "darwin":
            raise ModelError("apple: runs only on a Mac; elsewhere, try local:") from None
        raise ModelError(f"apple: needs Apple's SDK, which Xcode builds: {_INSTALL}") from None


class AppleBackend:
    def __init__(
        self, sdk: Any, model: Any, loop: asyncio.AbstractEventLoop, window_tokens: int | None
    ) -> None:
        window_tokens = min(window_tokens or model.context_size, model.context_size)
        # The model changes with macOS, so no answer is cached across an upgrade.
        weights = f"macOS {platform.mac_ver()[0]}"
        self.info = ModelInfo("system", "apple/system", window_tokens, slots=1, weights=weights)
        self._sdk, self._model, self._loop = sdk, model, loop

    async def complete(self, request: Request) -> Outcome:
        try:
            return await self.on_loop(self._respond(request))
        except self._sdk.FoundationModelsError as error:
            kind = _KINDS.get(type(error).__name__, Kind.BROKEN)
            return Failure(kind, f"Apple's model gave no answer: {error!s:.300}")

    async def on_loop(self, work: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return await trio.to_thread.run_sync(future.result, abandon_on_cancel=True)
        finally:
            future.cancel()

    async def _respond(self, request: Request) -> Outcome:
        sdk, model, turns = self._sdk, self._model, request.chat()
        instructions = "\n\n".join(turn.content for turn in turns if turn.role == "system")
        said = [turn for turn in turns if turn.role != "system"]
        prompt = "\n\n".join(f"{t.role}: {t.content}" if len(said) > 1 else t.content for t in said)
        # The SDK hands text to Swift as a C string, which would end at the first NUL.
        instructions, prompt = (text.replace("\0", "\ufffd") for text in (instructions, prompt))
        session = sdk.LanguageModelSession(instructions or None, model)
        options = sdk.GenerationOptions(
            sampling=None if request.temperature else sdk.SamplingMode.greedy(),
            temperature=request.temperature or None,
            # A label is written inside a JSON object, for which its cap may leave no room.
            maximum_response_tokens=None if request.labels else request.max_tokens,
        )
        wanted = json.loads(request.schema) if request.schema else None
        if request.labels:
            wanted = {"type": "string", "enum": list(request.labels)}
        if wanted and (guide := guided_schema(wanted)):
            content = await session.respond(prompt, json_schema=guide, options=options)
            written = content.to_json()
            value = _with_nulls(json.loads(written).get("answer"), wanted)
            text = str(value) if request.labels else json.dumps(value, ensure_ascii=False)
        else:
            text = written = await session.respond(prompt, options=options)
        if not text.strip():
            return Failure(Kind.BROKEN, "Apple's model gave an empty reply")
        usage = Usage(*[await model.token_count(each) for each in (instructions + prompt, written)])
        # At its cap the model just stops, and the SDK does not say so.
        cap = request.max_tokens or self.info.window_tokens
        if not request.labels and usage.output_tokens >= cap - _END_TOKENS:
            return Failure(Kind.CUT_SHORT, f"the reply reached its cap of {cap} tokens", usage)
        return Reply(text, usage)


def guided_schema(schema: Any) -> dict[str, Any] | None:
    """An object whose `answer` fits `schema`, in the form that Foundation Models decodes.

    There, each object has a title and the order of its properties, and a value is never null but
    may be left out. None if the schema has what that cannot say: it is then only in the prompt.
    """
    definitions: dict[str, Any] = {}

    def convert(each: Any) -> dict[str, Any]:
        [kind] = [kind for kind in _types(each) if kind != "null"]
        guides = {name: each[name] for name in _GUIDES if name in each}
        if "enum" in guides:
            guides["enum"] = [value for value in guides["enum"] if value is not None]
            if kind != "string":
                del guides["enum"]
        if kind == "array":
            return {"type": kind, "items": convert(each["items"]), **guides}
        if kind != "object":
            return {"type": kind, **guides}
        fields = {name: convert(field) for name, field in each["properties"].items()}
        never_null = [name for name in fields if "null" not in _types(each["properties"][name])]
        title = f"Object{len(definitions)}"
        definitions[title] = {
            "type": kind,
            "title": title,
            "properties": fields,
            "required": [name for name in never_null if name in each.get("required", ())],
            "x-order": list(fields),
            "additionalProperties": False,
        }
        return {"$ref": f"#/$defs/{title}"}

    try:
        convert({"type": "object", "properties": {"answer": schema}, "required": ["answer"]})
    except (AttributeError, KeyError, TypeError, ValueError):
        return None
    _, root = definitions.popitem()
    return {**root, "$defs": definitions} if definitions else dict(root)


def _types(schema: Any) -> list[str]:
    kinds = schema["type"]
    return [kinds] if isinstance(kinds, str) else list(kinds)


def _with_nulls(value: Any, schema: Any) -> Any:
    """Puts back the required values that were left out for being null."""
    if isinstance(value, list) and "items" in schema:
        return [_with_nulls(item, schema["items"]) for item in value]
    if isinstance(value, dict) and "properties" in schema:
        return {
            name: _with_nulls(value.get(name), field)
            for name, field in schema["properties"].items()
            if name in value or name in schema.get("required", ())
        }
    return value
