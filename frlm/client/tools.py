"""`tools=`: the caller's own functions, which a program calls and this process runs."""

import inspect
import json
import keyword
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import trio

from frlm.client.orders import exchange, open_line
from frlm.nodes.access import Access
from frlm_protocol import control
from frlm_protocol.errors import FrlmError, UsageError
from frlm_protocol.functions import function_names
from frlm_protocol.runs import Tool
from frlm_protocol.sessions import MAX_TOOL_BYTES
from frlm_protocol.tasks import background
from frlm_worker.runtime.values import encodable, json_text

MAX_TOOLS = 64
MAX_DOC_CHARS = 2000
_RETRY_S = 0.05

Functions = Sequence[Callable[..., Any]]


def describe_tools(functions: Functions) -> tuple[Tool, ...]:
    """Raises UsageError for any that a program could not call."""
    if not isinstance(functions, list | tuple) or len(functions) > MAX_TOOLS:
        raise UsageError(f"tools= takes a list of at most {MAX_TOOLS} functions")
    taken = {"context", "files", "query", "arguments", "answer", *function_names(reserved=True)}
    tools = []
    for function in functions:
        name = getattr(function, "__name__", "")
        if not (callable(function) and name.isidentifier()) or keyword.iskeyword(name):
            raise UsageError(f"the tool {function!r:.80} has no name to call it by; use `def`")
        if name in taken:
            raise UsageError(f"a program already has the name {name}; rename that tool")
        if inspect.iscoroutinefunction(function):
            raise UsageError(f"the tool {name} is async; give a plain function that waits for it")
        taken.add(name)
        signature = "(...)"
        with suppress(ValueError):
            signature = str(_without_defaults(inspect.signature(function)))
        tools.append(Tool(name, signature, (inspect.getdoc(function) or "")[:MAX_DOC_CHARS]))
    return tuple(tools)


def _without_defaults(signature: inspect.Signature) -> inspect.Signature:
    """A default such as `token=API_KEY` must reach neither the journal nor a model."""
    parameters = [
        each
        if each.default is each.empty or isinstance(each.default, int | float | None)
        else each.replace(default=...)
        for each in signature.parameters.values()
    ]
    return signature.replace(parameters=parameters)


@asynccontextmanager
async def serving(access: Access, run: str, functions: Functions) -> AsyncIterator[None]:
    async with background() as nursery:
        if functions:
            nursery.start_soon(_serve, access, run, {each.__name__: each for each in functions})
        yield


async def _serve(access: Access, run: str, functions: dict[str, Callable[..., Any]]) -> None:
    while True:
        with suppress(FrlmError):  # the conductor has gone, and may come back
            async with open_line(access) as line:
                outcome = None
                while True:
                    try:
                        order = control.NextToolCall(run, outcome)
                        call = await exchange(line, order, control.ToolCall)
                    except UsageError:  # the run has yet to start
                        outcome = None
                        await trio.sleep(_RETRY_S)
                        continue
                    outcome = await trio.to_thread.run_sync(
                        _outcome, functions, call, abandon_on_cancel=True
                    )
        await trio.sleep(10 * _RETRY_S)


def _outcome(functions: dict[str, Callable[..., Any]], call: control.ToolCall) -> str:
    try:
        if call.name not in functions:
            raise NameError(f"the caller has no tool {call.name}")
        arguments, keywords = json.loads(call.arguments)
        value = functions[call.name](*arguments, **keywords)
        outcome = json_text({"value": value})
        if (size := len(outcome.encode())) > MAX_TOOL_BYTES:
            raise ValueError(f"{call.name} gave {size:,} bytes, the limit {MAX_TOOL_BYTES:,}")
    except Exception as error:
        classes = [each.__name__ for each in type(error).__mro__]
        return json.dumps({"raised": classes, "message": encodable(str(error)[:MAX_DOC_CHARS])})
    return outcome
