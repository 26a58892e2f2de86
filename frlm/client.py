"""The client: starts runs on a conductor and follows them. Every front is a layer over this."""

import os
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import trio
from msgspec.structs import replace

from frlm import programs, settings
from frlm.home import Home
from frlm.nodes.access import Access
from frlm.nodes.worker import machine_name, open_models
from frlm.result import Result
from frlm_conductor.contexts.gather import from_texts, gather
from frlm_protocol import control
from frlm_protocol.channel import Channel, open_channel
from frlm_protocol.contexts import Manifest
from frlm_protocol.errors import LinkClosed, PeerError, StorageError, UsageError
from frlm_protocol.runs import Options, Program, RunSpec
from frlm_protocol.sessions import Part
from frlm_protocol.tasks import background
from frlm_traces.blobs import Blobs
from frlm_traces.catalog import Catalog
from frlm_traces.store import Store
from frlm_worker.agent import Agent
from frlm_worker.models.specs import EMBEDDED, parse_spec

MAX_QUERY_BYTES = 8 * 2**20
MAX_PROGRAM_BYTES = 2**20
_CONDUCTOR_WAIT_S = 10
_CANCEL_WAIT_S = 2
_SMALL_MODEL = (
    "This used the small embedded model, whose answers are estimates. A larger one will do "
    "better: name it with --model, as in --model openai:qwen3@http://127.0.0.1:8000/v1"
)

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Preparing:
    """A model is being downloaded or converted."""

    what: str
    done: int
    total: int


@dataclass(frozen=True)
class Notice:
    text: str


Event = control.Progress | control.Printed | Preparing | Notice
OnEvent = Callable[[Event], None]
_Orders = Channel[control.ToClient, control.FromClient]


def _ignore(_event: Event) -> None:
    pass


class Client:
    """Get one from `connect`. Its methods may be called from many tasks at once."""

    def __init__(self, home: Home, store: Store, access: Access, *, resident: bool) -> None:
        self._home = home
        self._store = store
        self._access = access
        self._resident = resident

    async def ask(
        self,
        question: str,
        *paths: PathLike,
        program: str | None = None,
        **arguments: Any,
    ) -> Result:
        """Answers a question: by the root loop if there is a root, else by a built-in program."""
        if not question.strip():
            raise UsageError("the question is empty")
        return await self._start(
            question, _built_in(program) if program else None, paths, **arguments
        )

    async def run(
        self, program: PathLike, *paths: PathLike, query: str = "", **arguments: Any
    ) -> Result:
        """Runs the user's own program."""
        return await self._start(query, _read_program(Path(program)), paths, **arguments)

    async def replay(self, run: str, *, on_event: OnEvent = _ignore) -> Result:
        """Runs a run's code again, with its journal answering."""
        return await self._follow(control.Replay(Catalog(self._store).find(run).run), on_event)

    async def status(self) -> control.Status:
        async with self._orders() as channel:
            channel.post(control.GetStatus())
            (answer,) = await channel.receive()
        assert isinstance(answer, control.Status)
        return answer

    async def _start(
        self,
        query: str,
        program: Program | None,
        paths: Sequence[PathLike],
        *,
        text: str | None = None,
        include: Sequence[str] = (),
        exclude: Sequence[str] = (),
        on_event: OnEvent = _ignore,
        **given: object,
    ) -> Result:
        options = settings.resolve(self._home, given)
        for each in (*options.model, *filter(None, [options.root])):
            parse_spec(each)
        query = query.encode(errors="replace").decode()
        if len(query.encode()) > MAX_QUERY_BYTES:
            raise UsageError(
                f"a question is at most {MAX_QUERY_BYTES:,} bytes; pass text as a file"
            )
        manifest = await trio.to_thread.run_sync(
            partial(self._gather, paths, text, include, exclude), abandon_on_cancel=True
        )
        if not (self._resident or options.model or options.root):
            options = replace(options, model=(EMBEDDED,))
        run = secrets.token_hex(6)
        spec = RunSpec(query, manifest, options, program, _built_in("qa"))
        async with self._own_worker(run, options, on_event):
            result = await self._follow(control.Start(run, spec), on_event)
        if EMBEDDED in options.model and result.usage.calls:
            on_event(Notice(_SMALL_MODEL))
        return result

    def _gather(
        self,
        paths: Sequence[PathLike],
        text: str | None,
        include: Sequence[str],
        exclude: Sequence[str],
    ) -> Manifest:
        blobs = Blobs(self._store)
        manifest = gather([os.fspath(p) for p in paths], blobs, include=include, exclude=exclude)
        if text is None:
            return manifest
        more = from_texts([Part("text", text)], blobs)
        return replace(manifest, documents=manifest.documents + more.documents)

    @asynccontextmanager
    async def _own_worker(
        self, run: str, options: Options, on_event: OnEvent
    ) -> AsyncIterator[None]:
        """Serves `--model` and `--root` from this process, so that their keys stay here."""
        access = self._access
        async with (
            open_models(options, lambda *step: on_event(Preparing(*step))) as models,
            background() as nursery,
        ):
            if models:
                agent = Agent(access.key, access.conductor, models, sandboxes=None)
                nursery.start_soon(access.stay, agent.serve, "worker", "local", run)
            yield

    async def _follow(self, order: control.Start | control.Replay, on_event: OnEvent) -> Result:
        try:
            async with self._orders() as channel:
                channel.post(order)
                while True:
                    for message in await channel.receive():
                        match message:
                            case control.Finished(result):
                                return Result.of(result)
                            case control.Rejected(why, bad_usage):
                                raise (UsageError if bad_usage else StorageError)(why)
                            case control.Progress() | control.Printed():
                                on_event(message)
        except BaseException as error:
            if self._resident and not isinstance(error, Exception):
                with trio.move_on_after(_CANCEL_WAIT_S, shield=True), suppress(PeerError):
                    async with self._orders() as channel:
                        channel.post(control.Cancel(order.run))
            raise

    @asynccontextmanager
    async def _orders(self) -> AsyncIterator[_Orders]:
        async with (
            self._access.join("client", machine_name()) as link,
            open_channel(link, control.ToClient) as channel,
        ):
            yield channel


@asynccontextmanager
async def connect(*, home: PathLike | None = None, sandbox: bool = True) -> AsyncIterator[Client]:
    """A client of the conductor that is running in FRLM_HOME, or else of one in this process.

    With `sandbox=False`, that one runs programs unconfined.
    """
    folder = Home(Path(home) if home else None)
    async with AsyncExitStack() as stack:
        store = stack.enter_context(Store(folder.path))
        if resident := folder.has_conductor():
            access = await _resident_access(folder)
        else:
            from frlm_worker.sandbox.process import open_sandboxes

            # The sandbox's process warms up while this one imports the conductor.
            sandboxes = await stack.enter_async_context(open_sandboxes(confined=sandbox))
            from frlm.nodes.conductor import open_local

            _, access = await stack.enter_async_context(open_local(folder, store, sandboxes))
        yield Client(folder, store, access, resident=resident)


async def _resident_access(home: Home) -> Access:
    from frlm_protocol.links.tls import Certificate
    from frlm_protocol.links.websocket import dial

    with trio.move_on_after(_CONDUCTOR_WAIT_S):
        while (listening := home.listening()) is None:
            await trio.sleep(0.05)
        key, pin = home.key(), Certificate.load(home.keys).pin
        return Access(partial(dial, listening.addresses[:1], pin), key, key.public)
    raise LinkClosed(f"the conductor in {home.path} is running but not listening; see its log")


def _built_in(name: str) -> Program:
    return Program(f"{name}.py", programs.source(name))


def _read_program(path: Path) -> Program:
    try:
        with path.open(encoding="utf-8-sig") as file:
            source = file.read(MAX_PROGRAM_BYTES + 1)
        if len(source) > MAX_PROGRAM_BYTES:
            raise UsageError(
                f"{path} is over the limit of {MAX_PROGRAM_BYTES:,} bytes for a program"
            )
        compile(source, str(path), "exec", dont_inherit=True)
    except SyntaxError as error:
        raise UsageError(f"{path}, line {error.lineno}: syntax error: {error.msg}") from None
    except OSError as error:
        raise UsageError(f"cannot read the program {path}: {error.strerror}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise UsageError(f"cannot read the program {path}: {error}") from None
    return Program(path.name, source)
