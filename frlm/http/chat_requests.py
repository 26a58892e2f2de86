"""The body of a chat completion, and the question and context that it comes to."""

from itertools import zip_longest
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from frlm.http.bodies import ABSENT, NULL, Schema, one_of, schema_in
from frlm.http.options import RunOptions
from frlm.http.replies import Problem, invalid

MODEL = "frlm"
MAX_QUESTION_CHARS = 8000  # a question goes whole into prompts, so a longer one is context
END_CHARS = 500

# What frlm cannot do, and the values that do not ask for it.
_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    "n": (1,),
    "tool_choice": ("none", "auto"),
    "function_call": ("none", "auto"),
    "logprobs": (False,),
    "top_logprobs": (),
    "logit_bias": ({},),
    "modalities": (["text"],),
    "audio": (),
    "moderation": (),
    "web_search_options": (),
}
# These tune one model call or OpenAI's own service, and many clients always send some. Tools are
# only an offer, unless `tool_choice` demands a call.
_IGNORED = (
    *("tools", "functions"),
    *("temperature", "top_p", "frequency_penalty", "presence_penalty"),
    *("max_tokens", "max_completion_tokens", "reasoning_effort", "verbosity", "prediction"),
    *("parallel_tool_calls", "metadata", "store", "user", "safety_identifier", "service_tier"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
)
_READABLE = ("text", "refusal")
_MAX_PLAIN_BYTES = 100


class Part(Struct):
    type: Annotated[str, one_of(*_READABLE)]
    text: str = ""
    refusal: str = ""


class Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[Part] | None = None
    tool_calls: Raw = ABSENT

    def texts(self) -> list[str]:
        if not isinstance(self.content, list):
            return [self.content or ""]
        for part in self.content:
            if part.type not in _READABLE:
                message = f"frlm cannot read a part of type {part.type!r:.40}; send it as text"
                raise Problem(400, "unsupported_value", message, "messages")
        return [part.text or part.refusal for part in self.content]


class NamedSchema(Struct):
    name: str
    schema: Schema = ABSENT


class ResponseFormat(Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None


class StreamOptions(Struct):
    include_usage: bool | None = None


_Others: Any = msgspec.defstruct(
    "_Others",
    [(name, Annotated[Raw, one_of(None, *plain)], ABSENT) for name, plain in _UNSUPPORTED.items()]
    + [(name, Annotated[Raw, Meta(description="Ignored.")], ABSENT) for name in _IGNORED],
    kw_only=True,
)


class ChatRequest(_Others, forbid_unknown_fields=True):  # type: ignore[call-arg,misc]
    """The last user message is the question, and the other messages are the context."""

    model: Annotated[str, Meta(description="frlm, or frlm/NAME for a program.")]
    messages: Annotated[list[Message], Meta(min_length=1)]
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    response_format: ResponseFormat | None = None
    stop: (
        Annotated[str, Meta(max_length=1000)] | Annotated[list[str], Meta(max_length=4)] | None
    ) = None
    seed: int | None = None
    follows: Annotated[
        str | None,
        Meta(
            description="A run, or a completion's id. Its text is the context, and no message is."
        ),
    ] = None
    options: RunOptions | None = None

    def check(self) -> None:
        for name, harmless in _UNSUPPORTED.items():
            if not _is_among(getattr(self, name), (None, *harmless)):
                message = f"frlm does not support {name}; leave it out"
                raise Problem(400, "unsupported_parameter", message, name)
        if self.model != MODEL and self.answer_schema():
            message = "a named program shapes its own answer; give it a schema in options.schema"
            raise Problem(400, "unsupported_parameter", message, "response_format")
        if self.stream_options and not self.stream:
            raise invalid("stream_options needs `stream: true`", "stream_options")

    def answer_schema(self) -> dict[str, Any] | None:
        match self.response_format:
            case ResponseFormat("json_object"):
                return {"type": "object"}
            case ResponseFormat("json_schema", None):
                raise invalid("this type needs a json_schema", "response_format.json_schema")
            case ResponseFormat("json_schema", NamedSchema(schema=raw)):
                return schema_in(raw, "response_format.json_schema.schema") or {"type": "object"}
        return None

    def question_and_context(self) -> tuple[str, dict[str, str]]:
        """Each message is a file, named by its number and role."""
        last = max((n for n, each in enumerate(self.messages, 1) if each.role == "user"), default=0)
        question, context = "", {}
        for number, message in enumerate(self.messages, 1):
            name, texts = f"{number}-{message.role}", message.texts()
            if message.tool_calls != NULL:
                texts.append(bytes(message.tool_calls).decode(errors="replace"))
            text = "\n\n".join(filter(None, texts))
            if number == last and len(text) <= MAX_QUESTION_CHARS:
                question = text
            elif text:
                context[name] = text
                if number == last:
                    question = _question_in(texts, text)
        if not question.strip():
            raise invalid("the last user message is the question, and there is none", "messages")
        return question, context


def is_conversation(context: dict[str, str]) -> bool:
    """Whether the other messages are only instructions and earlier turns, and no text to search.

    A text to search is long, or is a tool's message, or is a user's that got no reply.
    """
    roles = [name.partition("-")[2] for name in context]
    return sum(map(len, context.values())) <= MAX_QUESTION_CHARS and all(
        role in ("system", "developer", "assistant") or (role, after) == ("user", "assistant")
        for role, after in zip_longest(roles, roles[1:])
    )


def _is_among(raw: Raw, values: tuple[object, ...]) -> bool:
    if len(raw) > _MAX_PLAIN_BYTES:
        return False
    return b"".join(bytes(raw).split()) in map(msgspec.json.encode, values)


def _question_in(parts: list[str], whole: str) -> str:
    """Of a long message: its short parts, or else its two ends, where people put a question."""
    short = "\n\n".join(part for part in parts if len(part) <= MAX_QUESTION_CHARS).strip()
    if 0 < len(short) <= MAX_QUESTION_CHARS:
        return short
    first = whole[:END_CHARS].strip().partition("\n\n")[0]
    last = whole[-END_CHARS:].strip().rpartition("\n\n")[2]
    return f"{first}\n[… see the context …]\n{last}"
