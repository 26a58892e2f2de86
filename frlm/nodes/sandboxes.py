"""The sandboxes that `--sandbox` names."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from importlib.util import find_spec

from frlm.home import Home
from frlm_protocol.errors import SandboxError, UsageError
from frlm_protocol.extras import missing_extra
from frlm_worker.sandbox.fallback import Fallback
from frlm_worker.sandbox.process import open_sandboxes
from frlm_worker.sandbox.sandbox import Sandboxes

log = logging.getLogger("frlm.node")


@asynccontextmanager
async def open_kinds(home: Home, kinds: Sequence[str]) -> AsyncIterator[Sandboxes]:
    """Tries each now, so that the owner hears of a fault first. The last must work."""
    opened: dict[str, Sandboxes] = {}
    unusable = []
    async with AsyncExitStack() as stack:
        for kind in kinds:
            try:
                async with AsyncExitStack() as attempt:
                    sandboxes = await attempt.enter_async_context(_open(home, kind))
                    async with sandboxes.start((), cell_timeout_s=1):
                        opened[kind] = sandboxes
                    stack.push_async_exit(attempt.pop_all())
            except SandboxError as error:
                if kind == kinds[-1]:
                    raise
                log.warning("%s Falling back, as --sandbox allows.", error)
                unusable.append(f"{kind}: {error}")
        yield Fallback(opened, unusable)


def _open(home: Home, kind: str) -> AbstractAsyncContextManager[Sandboxes]:
    if kind == "process":
        return open_sandboxes()
    if kind == "e2b":
        if not find_spec("e2b"):
            raise UsageError(missing_extra("e2b", "--sandbox e2b"))
        from frlm_worker.e2b.sandboxes import open_e2b

        return open_e2b()
    from frlm_worker.pods.pool import open_pods

    return open_pods(home.pods)
