"""Answer questions over more text than a model can read, on the machines you have.

>>> result = frlm.ask("Which outages mention DNS?", "logs/")
>>> result.answer, result.sources
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from frlm.blocking import aask, arun, ask, estimate, run
    from frlm.client.client import Client
    from frlm.client.connecting import connect
    from frlm.client.events import Event, Question, Started
    from frlm.client.keywords import Options
    from frlm.result import Result
    from frlm_protocol.contexts import Gap, Source
    from frlm_protocol.control import Printed, Progress
    from frlm_protocol.errors import FrlmError, UsageError
    from frlm_protocol.runs import Estimate

__all__ = [
    "Client",
    "Estimate",
    "Event",
    "FrlmError",
    "Gap",
    "Options",
    "Printed",
    "Progress",
    "Question",
    "Result",
    "Source",
    "Started",
    "UsageError",
    "aask",
    "arun",
    "ask",
    "connect",
    "estimate",
    "run",
]

# Each name is imported on first use, so that `frlm --help` loads none of them.
_MODULES = {
    "Client": "frlm.client.client",
    "Estimate": "frlm_protocol.runs",
    "Event": "frlm.client.events",
    "FrlmError": "frlm_protocol.errors",
    "Gap": "frlm_protocol.contexts",
    "Options": "frlm.client.keywords",
    "Printed": "frlm_protocol.control",
    "Progress": "frlm_protocol.control",
    "Question": "frlm.client.events",
    "Result": "frlm.result",
    "Source": "frlm_protocol.contexts",
    "Started": "frlm.client.events",
    "UsageError": "frlm_protocol.errors",
    "aask": "frlm.blocking",
    "arun": "frlm.blocking",
    "ask": "frlm.blocking",
    "connect": "frlm.client.connecting",
    "estimate": "frlm.blocking",
    "run": "frlm.blocking",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'frlm' has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)

    def __dir__() -> list[str]:
        return __all__  # for completion in a notebook
