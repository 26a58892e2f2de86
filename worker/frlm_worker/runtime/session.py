"""The state behind the program API. A process serves one session."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from frlm_protocol.errors import UsageError
from frlm_protocol.sessions import MAX_EMITTED_BYTES, MAX_ROW_BYTES, Emit, Open
from frlm_worker.runtime.answers import orders_in
from frlm_worker.runtime.channel import Channel
from frlm_worker.runtime.dispatch import Dispatcher
from frlm_worker.runtime.documents import Documents
from frlm_worker.runtime.functions import Functions
from frlm_worker.runtime.gaps import AddedGaps
from frlm_worker.runtime.lazy import LazyText
from frlm_worker.runtime.sources import Sources
from frlm_worker.runtime.texts import whole
from frlm_worker.runtime.values import json_text, size_bytes
from frlm_worker.runtime.watchdog import Watchdog

if TYPE_CHECKING:
    from frlm_worker.runtime.ahead.tracker import Tracker

MAX_FINAL_BYTES = 16 * 2**20


@dataclass
class Session:
    opened: Open
    channel: Channel
    watchdog: Watchdog
    dispatcher: Dispatcher
    documents: Documents
    namespace: dict[str, Any]
    reserved: dict[str, object] = field(default_factory=dict)
    sources: Sources = field(init=False)
    added_gaps: AddedGaps = field(default_factory=AddedGaps)
    functions: Functions = field(default_factory=Functions)
    buffers: dict[str, object] = field(default_factory=dict)
    final: str | None = None  # JSON text
    emitted_bytes: int = 0
    emitted_rows: int = 0  # by the current cell
    saved: set[str] = field(default_factory=set)  # files' names
    is_rebuilding: bool = False  # the cell is an earlier turn's, whose results the user has
    tracker: "Tracker | None" = None  # only a scout has one

    active: ClassVar["Session | None"] = None

    def __post_init__(self) -> None:
        self.sources = Sources(self.documents)

    @cached_property
    def context(self) -> str | LazyText:
        return whole(self.documents)

    def set_final(self, value: object) -> None:
        """The first that a cell gives stands."""
        text = json_text(value)
        if (size := size_bytes(text)) > MAX_FINAL_BYTES:
            raise ValueError(
                f"the final value is {size:,} bytes of JSON, the limit {MAX_FINAL_BYTES:,}; "
                "give a shorter one"
            )
        with self.channel.lock:
            self.final = self.final or text

    def emit(self, row: Mapping[str, object]) -> None:
        if not self.opened.may_emit:
            raise ValueError("a child run cannot emit; give the rows to its parent with FINAL")
        if not isinstance(row, Mapping):
            raise TypeError(f"a row must be a dict, not {type(row).__name__}")
        data = json_text(row).encode()
        if len(data) > MAX_ROW_BYTES:
            raise ValueError(
                f"the row is {len(data):,} bytes of JSON, the limit {MAX_ROW_BYTES:,}; split it"
            )
        self.watchdog.check()
        if self.is_rebuilding:
            return
        with self.channel.lock:
            if self.emitted_bytes + len(data) > MAX_EMITTED_BYTES:
                raise ValueError(f"a run emits at most {MAX_EMITTED_BYTES:,} bytes; emit less")
            self.emitted_bytes += len(data)
            self.emitted_rows += 1
            self.channel.send_now(Emit(data, orders_in(row)))

    def variables(self) -> dict[str, object]:
        """Those that the program made."""
        return {
            name: value
            for name, value in self.namespace.copy().items()
            if not name.startswith("_") and self.reserved.get(name, self) is not value
        }


def current() -> Session:
    if Session.active is None:
        raise UsageError("frlm.env works only inside a program; start this file with `frlm run`")
    return Session.active
