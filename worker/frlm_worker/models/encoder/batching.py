"""Lets calls that arrive together share one piece of blocking work."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import trio
from msgspec import Struct

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_BATCH = 16  # also bounds how long a cancelled call goes on


class _Call(Struct, Generic[Item, Result], eq=False):
    item: Item
    result: Result | None = None


class Batcher(Generic[Item, Result]):
    """Callers take turns, and each works for those behind it too, so no task has to be kept.

    An error in the work is raised in the caller whose turn it was. The rest then try again.
    """

    def __init__(self, work: Callable[[list[Item]], Sequence[Result]]) -> None:
        self._work = work
        self._turn = trio.StrictFIFOLock()
        self._waiting: dict[_Call[Item, Result], None] = {}

    async def __call__(self, item: Item) -> Result:
        call: _Call[Item, Result] = _Call(item)
        self._waiting[call] = None
        try:
            async with self._turn:
                while call.result is None:
                    await self._advance()
                return call.result
        finally:
            self._waiting.pop(call, None)

    async def _advance(self) -> None:
        batch = list(self._waiting)[:MAX_BATCH]
        results = await trio.to_thread.run_sync(self._work, [call.item for call in batch])
        for call, result in zip(batch, results, strict=True):
            call.result = result
            self._waiting.pop(call, None)
