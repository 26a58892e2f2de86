"""Answer questions over more text than a model can read, on the machines you have.

>>> result = frlm.ask("Which outages mention DNS?", "logs/")
>>> result.answer, result.sources
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from frlm.blocking import ask, estimate, run
    from frlm.client.client import Client
    from frlm.client.connecting import connect
    from frlm.result import Result
    from frlm_protocol.errors import FrlmError, UsageError

__all__ = ["Client", "FrlmError", "Result", "UsageError", "ask", "connect", "estimate", "run"]

# Each name is imported on first use, so that `frlm --help` loads none of them.
_MODULES = {
    "Client": "frlm.client.client",
    "FrlmError": "frlm_protocol.errors",
    "Result": "frlm.result",
    "UsageError": "frlm_protocol.errors",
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
