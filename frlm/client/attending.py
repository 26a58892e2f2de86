"""Sees a run through: serves its own models, follows it, and cancels it if the caller leaves."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from pathlib import Path

import trio

from frlm.client.events import Event, Notice, OnEvent, Preparing, Started
from frlm.client.files import fetch_files
from frlm.client.orders import Where, follow, give
from frlm.client.output import Copier
from frlm.client.rows import fetch_rows
from frlm.client.swarm import Consent, join_swarm
from frlm.client.tools import Functions, serving
from frlm.frames import EmittedRows
from frlm.nodes.access import Access
from frlm.nodes.outlines import embedded_outlines
from frlm.nodes.worker import open_models
from frlm.result import Result, result_of, with_rows
from frlm.tables.outfile import OutFile
from frlm_protocol import control
from frlm_protocol.errors import FrlmError
from frlm_protocol.runs import Options, RunResult
from frlm_protocol.tasks import background
from frlm_traces.run_lock import RunLock
from frlm_traces.store import Store
from frlm_validator import validator_agent
from frlm_worker.agent import Agent
from frlm_worker.models.specs import EMBEDDED

_LEAVING_WAIT_S = 5
_LOCK_POLL_S = 0.02
_SMALL_MODEL = (
    "This used the small embedded model, whose answers are estimates. A larger one will do "
    "better: name it with --model, as in --model openai:qwen3@http://127.0.0.1:8000/v1"
)


async def carry_out(
    access: Access,
    where: Where,
    order: control.Start | control.Rerun | control.Resume,
    options: Options,
    out: OutFile | None,
    on_event: OnEvent,
    consent: Consent | None,
    *,
    detach: bool = False,
    keep_rows: bool,
    earlier: Options | None = None,
    tools: Functions = (),
) -> Result:
    has_started = False

    def heard(event: Event) -> None:
        nonlocal has_started
        has_started |= isinstance(event, Started)
        on_event(event)

    async def stop() -> None:
        if where is not Where.THIS_PROCESS:
            await _tell(access, control.Cancel(order.run))
        elif out:
            await _await_last_commit(out.home, order.run)

    async with (
        own_worker(access, order.run, options, on_event, earlier=earlier) as has_models,
        join_swarm(consent, access, order.run, on_event),
        serving(access, order.run, tools),
    ):
        held_here = has_models or consent is not None
        try:
            result = await watch(
                access,
                order,
                out,
                heard,
                held_here=held_here,
                detach=detach,
                keep_rows=keep_rows,
                stop=stop,
            )
        except Exception:
            if where is not Where.THIS_PROCESS and has_started:
                await _tell(access, control.Detach(order.run))
            raise
    if EMBEDDED in options.model and result.usage.output_tokens:  # its tools write none
        on_event(Notice(_SMALL_MODEL))
    return result


async def _tell(access: Access, order: control.Cancel | control.Detach) -> None:
    """A conductor that does not hear this stops the run, as it does any that nobody follows."""
    with trio.move_on_after(_LEAVING_WAIT_S, shield=True), suppress(FrlmError):
        await give(access, order, control.Done)


async def _await_last_commit(home: Path, run: str) -> None:
    """A conductor in this process stops with its caller, and lets the lock go once it has."""
    with (
        trio.move_on_after(_LEAVING_WAIT_S, shield=True),
        suppress(FrlmError),
        Store(home) as store,
    ):
        while RunLock(store, run).is_held():
            await trio.sleep(_LOCK_POLL_S)


async def watch(
    access: Access,
    order: control.Following,
    out: OutFile | None,
    on_event: OnEvent,
    *,
    held_here: bool = False,
    detach: bool = False,
    keep_rows: bool,
    stop: Callable[[], Awaitable[None]] | None = None,
) -> Result:
    """If the caller is cancelled, `stop` comes before the last rows are copied to `out`."""
    started = Started(order.run, held_here or out is not None)

    async def wait(on_event: OnEvent) -> RunResult:
        try:
            return await follow(access, order, started, on_event, detach=detach)
        except BaseException as error:
            if stop and not isinstance(error, Exception):
                await stop()
            raise

    copier = out and Copier(access, order.run, out, on_event)
    ended = await (copier.beside(wait) if copier else wait(on_event))
    result = result_of(ended, await fetch_files(access, ended))
    return with_rows(result, EmittedRows(await fetch_rows(access, order.run) if keep_rows else ()))


@asynccontextmanager
async def own_worker(
    access: Access,
    run: str,
    options: Options,
    on_event: OnEvent,
    *,
    dry: bool = False,
    earlier: Options | None = None,
) -> AsyncIterator[bool]:
    """`--model` and `--root` are served from this process, so that their keys stay here.

    `earlier` has the options of the run that this one goes on from, whose key may still be set.
    """
    outlines = embedded_outlines(options) if dry else []
    beside = [*filter(None, (*earlier.model, earlier.root))] if earlier else []
    opening = open_models(options, lambda *step: on_event(Preparing(*step)), beside=beside)
    async with (
        nullcontext(outlines) if outlines else opening as models,
        background() as nursery,
    ):
        if models:
            agent = Agent(access.key, access.conductor, models, sandboxes=None)
            nursery.start_soon(access.stay, agent.serve, "worker", "local", run)
            checker = validator_agent(access.key, access.conductor, models, sandboxes=None)
            nursery.start_soon(access.stay, checker.serve, "validator", "local", run)
        yield bool(models)
