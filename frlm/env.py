"""The names that a program finds predefined, for editors and type checkers.

    from frlm.env import FINAL, chunks, llm_query_batched

    notes = llm_query_batched([("List any outage.", part) for part in chunks()], venue="edge")

They work inside a program that `frlm run` starts. `docs/programs.md` explains them.
"""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from frlm_worker.runtime.api import *  # noqa: F403
from frlm_worker.runtime.session import current as _current

context: str
"""The text: one file's, or each file's under a `==> name <==` line. Lazy above 256 MiB."""

query: str
"""The question."""

files: Mapping[str, str]
"""The text of each file by its name, read when it is asked for."""

arguments: dict[str, Any]
"""The flags that are for the program, such as `labels`. One that was not given is None."""

params: dict[str, str]
"""Each `--param KEY=VALUE`."""

answer: dict[str, Any]
"""Set `answer["content"]` and `answer["ready"] = True` to end the run when the cell ends."""

if not TYPE_CHECKING:  # a checker that saw this would accept any name

    def __getattr__(name):
        if name in sys.modules[__name__].__annotations__:
            _current()  # these have values only in a sandbox, and this raises to say so
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
