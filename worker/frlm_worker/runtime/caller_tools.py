"""The caller's own functions, as a program sees them. Each call runs in the caller's process."""

import builtins
import json
from collections.abc import Callable
from typing import Any

from frlm_protocol.runs import Tool
from frlm_protocol.sessions import MAX_TOOL_BYTES, CallTool
from frlm_worker.runtime.session import current
from frlm_worker.runtime.values import json_text, size_bytes


def stand_in_for(tool: Tool) -> Callable[..., Any]:
    def call(*arguments: object, **keywords: object) -> Any:
        given = json_text([arguments, keywords])
        if (size := size_bytes(given)) > MAX_TOOL_BYTES:
            raise ValueError(f"the arguments are {size:,} bytes, the limit {MAX_TOOL_BYTES:,}")
        outcome = json.loads(current().channel.look_up(CallTool(tool.name, given)).data[0])
        if "raised" in outcome:
            raise _exception(outcome["raised"], outcome["message"])
        return outcome["value"]

    call.__name__, call.__doc__ = tool.name, tool.doc
    return call


def _exception(classes: list[str], message: str) -> Exception:
    """It has the name of the caller's class, and is caught as the nearest built-in one is."""
    known = (getattr(builtins, name, None) for name in classes)
    for base in [each for each in known if isinstance(each, type) and issubclass(each, Exception)]:
        try:
            members = {"__module__": "builtins", "__str__": lambda _: message}
            error: Exception = type(classes[0], (base,), members)(message)
        except TypeError:
            continue  # it takes other arguments, as UnicodeDecodeError does
        return error
    return Exception(message)
