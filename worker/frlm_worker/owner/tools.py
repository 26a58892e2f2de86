"""Tools: code that a worker's owner lets programs call, run in a fresh sandbox each time.

A tool is a backend named `tool:NAME`, so it is routed, journalled and replayed as a model is.
"""

import hashlib
import os
import re
from pathlib import Path
from typing import Self

from msgspec import Struct, json

from frlm_protocol import sessions
from frlm_protocol.calls import (
    BYTES_PER_TOKEN,
    MAX_PROMPT_BYTES,
    TOOL_PREFIX,
    Failure,
    Kind,
    ModelInfo,
    Outcome,
    Reply,
    Request,
)
from frlm_protocol.errors import ProtocolError, SandboxError, UsageError
from frlm_protocol.work import MAX_FAILURE_CHARS
from frlm_worker.hosting import run_single_cell
from frlm_worker.sandbox.sandbox import SandboxEnded, Sandboxes

MAX_SOURCE_BYTES = 2**20
MAX_OUTPUT_CHARS = 2**20
TIMEOUT_S = 60.0
MAX_SLOTS = 4

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_RESERVED = ("python", "embedding", "relevance", "check")  # frlm's own lanes have these


class ToolSpec(Struct, frozen=True):
    name: str
    source: str | None = None  # None: the input is the code

    @classmethod
    def parse(cls, text: str) -> Self:
        """`python`, or `NAME=FILE.py`. The file is read now, and never again."""
        if text == "python":
            return cls(text)
        name, _, path = text.partition("=")
        if not (_NAME.fullmatch(name) and path) or name in _RESERVED:
            raise UsageError(
                f"--tool cannot be {text!r}; give python, embedding, or NAME=FILE.py with a name "
                f"of up to 64 letters, digits, - and _ that is none of {', '.join(_RESERVED)}"
            )
        try:
            with Path(path).expanduser().open(encoding="utf-8-sig") as file:
                source = file.read(MAX_SOURCE_BYTES + 1)
            if len(source) > MAX_SOURCE_BYTES:
                raise ValueError(f"it is over the limit of {MAX_SOURCE_BYTES:,} bytes")
            compile(source, path, "exec", dont_inherit=True)
        except (OSError, SyntaxError, ValueError) as error:
            raise UsageError(f"cannot use {path} as a tool: {error}") from None
        return cls(name, source)


class Tool:
    def __init__(self, spec: ToolSpec, sandboxes: Sandboxes) -> None:
        self._spec = spec
        self._sandboxes = sandboxes
        name = identity = TOOL_PREFIX + spec.name
        if spec.source is not None:
            identity += "@" + hashlib.sha256(spec.source.encode()).hexdigest()[:16]
        slots = min(os.cpu_count() or 1, MAX_SLOTS)
        self.info = ModelInfo(name, identity, MAX_PROMPT_BYTES // BYTES_PER_TOKEN, slots)

    async def complete(self, request: Request) -> Outcome:
        text = "\n\n".join(filter(None, (request.prompt, request.fragment)))
        code, query = (text, "") if self._spec.source is None else (self._spec.source, text)
        cell = sessions.Exec(code, f"<{self.info.name}>", 2 * MAX_OUTPUT_CHARS)
        try:
            done = await run_single_cell(self._sandboxes, cell, query, TIMEOUT_S)
        except SandboxError as error:
            return Failure(Kind.BROKEN, str(error))
        except (SandboxEnded, ProtocolError) as error:
            return Failure(Kind.REFUSED, f"the tool failed: {error}")
        if done is None:
            return Failure(Kind.REFUSED, "a tool has no context, and cannot ask sub-queries")
        return _outcome(done)


def _outcome(done: sessions.CellDone) -> Outcome:
    """What the code does wrong is the request's fault, so it never counts against the worker."""
    if done.error:
        return Failure(Kind.REFUSED, done.error.strip()[-MAX_FAILURE_CHARS:])
    text = done.final or done.output
    if done.final and done.final.startswith('"'):
        try:
            text = json.decode(done.final, type=str)
        except ValueError as error:
            return Failure(Kind.REFUSED, f"the tool's final value is not text: {error}")
    if len(text) > MAX_OUTPUT_CHARS:
        why = f"the tool gave more than the limit of {MAX_OUTPUT_CHARS:,} characters"
        return Failure(Kind.CUT_SHORT, why)
    if not text.strip():
        return Failure(Kind.REFUSED, "the tool gave nothing; it must print, or call FINAL")
    return Reply(text)
