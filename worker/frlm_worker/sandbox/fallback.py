"""Kinds of sandbox in an order that the user chose: each serves when those before it cannot."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

import trio

from frlm_protocol.errors import SandboxError
from frlm_worker.sandbox.sandbox import Sandbox, Sandboxes

SWITCH_S = 0.8  # leaves the next kind time to start within the second


class Fallback:
    def __init__(self, kinds: Mapping[str, Sandboxes], unusable: Sequence[str] = ()) -> None:
        """`unusable` says why each kind that the user put first is not among `kinds`."""
        self._kinds = kinds
        self._unusable = unusable
        self.slots = max(kind.slots for kind in kinds.values())

    @property
    def service(self) -> str | None:
        return next((kind.service for kind in self._kinds.values() if kind.service), None)

    @asynccontextmanager
    async def start(self, readable: Sequence[str], cell_timeout_s: float) -> AsyncIterator[Sandbox]:
        reasons = list(self._unusable)
        *preferred, (_, last) = self._kinds.items()
        for name, kind in preferred:
            async with AsyncExitStack() as stack:
                # The scope spans the sandbox's life, since its start may open a nursery.
                scope = stack.enter_context(trio.move_on_after(SWITCH_S))
                try:
                    sandbox = await stack.enter_async_context(kind.start(readable, cell_timeout_s))
                except SandboxError as error:
                    reasons.append(f"{name}: {error}")
                    continue
                if not scope.cancel_called:
                    scope.deadline = float("inf")
                    sandbox.passed_over = " ".join(reasons)
                    yield sandbox
                    return
            reasons.append(f"{name}: none was ready in {SWITCH_S:g} s.")
        async with last.start(readable, cell_timeout_s) as sandbox:
            sandbox.passed_over = " ".join(reasons)
            yield sandbox

    def start_workspace(self) -> AbstractAsyncContextManager[Sandbox]:
        """Only the process sandbox has workspaces, and it is always the last kind."""
        return [*self._kinds.values()][-1].start_workspace()
