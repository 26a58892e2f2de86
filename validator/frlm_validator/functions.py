"""Replays a caller's own check function, in a fresh sandbox each time."""

import os

import trio
from msgspec import json

from frlm_protocol import sessions
from frlm_protocol.calls import (
    BYTES_PER_TOKEN,
    MAX_PROMPT_BYTES,
    MAX_REPLY_BYTES,
    Failure,
    Kind,
    ModelInfo,
    Outcome,
    Request,
)
from frlm_protocol.checks import CHECKER, Function, Status
from frlm_protocol.errors import ProtocolError, SandboxError
from frlm_validator.opinions import Opinion
from frlm_worker.hosting import run_single_cell
from frlm_worker.sandbox.sandbox import SandboxEnded, Sandboxes

TIMEOUT_S = 5.0  # of the function's own computing
DEADLINE_S = 30.0  # for everything, the sandbox's start included
MAX_SLOTS = 4


# Everything from outside arrives as data in `query`. What goes wrong before the function is called
# is no fault of the answer's, so it is left to end the cell.
_HARNESS = """
import inspect, json

source, result, is_json, prompt, fragment = json.loads(query)
names = {"__builtins__": __builtins__, "__name__": "__main__"}
exec(compile(source, "<check>", "exec"), names)
check = names.get("check")
if not callable(check):
    raise TypeError("the source defines no function named check")
arguments = [json.loads(result) if is_json else result, prompt, fragment]
try:
    inspect.signature(check).bind(*arguments)
except TypeError:
    del arguments[1:]
    inspect.signature(check).bind(*arguments)
try:
    value = check(*arguments)
    verdict = ["passed", "check accepted it"] if value else ["failed", f"check gave {value!r:.200}"]
except (ImportError, NameError, MemoryError):
    raise
except Exception as error:
    verdict = ["failed", f"check raised {error!r:.500}"]
else:
    if inspect.isawaitable(value) or inspect.isgenerator(value) or inspect.isasyncgen(value):
        raise TypeError("check must be a plain function")
FINAL(verdict)
"""


class Checker:
    """The backend of the CHECKER lane. It has no model."""

    def __init__(self, sandboxes: Sandboxes) -> None:
        self._sandboxes = sandboxes
        window_tokens = (MAX_PROMPT_BYTES + 2 * MAX_REPLY_BYTES) // BYTES_PER_TOKEN
        self.info = ModelInfo(CHECKER, CHECKER, window_tokens, min(os.cpu_count() or 1, MAX_SLOTS))

    async def complete(self, request: Request) -> Outcome:
        return Failure(Kind.REFUSED, f"{CHECKER} only runs check functions")

    async def replay(self, request: Request, check: Function) -> Opinion:
        is_json = request.schema is not None
        given = json.encode([check.source, check.answer, is_json, request.prompt, request.fragment])
        cell = sessions.Exec(_HARNESS, "<harness>", 1000)
        try:
            with trio.fail_after(DEADLINE_S):
                done = await run_single_cell(self._sandboxes, cell, given.decode(), TIMEOUT_S)
        except trio.TooSlowError:
            return _unchecked(f"it did not end within {DEADLINE_S:g} s")
        except (SandboxError, SandboxEnded, ProtocolError) as error:
            return _unchecked(str(error))
        if done is None:
            return _unchecked("it has no context, and cannot ask sub-queries")
        if done.error:
            return _unchecked(done.error.strip().rpartition("\n")[2])
        try:
            status, reason = json.decode(done.final or "", type=tuple[Status, str])
        except ValueError:
            return _unchecked("it ended without a verdict")
        return Opinion("function", status, reason)


def _unchecked(why: str) -> Opinion:
    return Opinion("function", "unchecked", f"the check function could not be run: {why}")
