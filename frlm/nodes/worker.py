"""A worker, put together from model specs."""

import signal
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

import trio
from msgspec import Struct, field

from frlm.home import Home
from frlm.nodes.access import open_access
from frlm_protocol.errors import UsageError
from frlm_protocol.identity import NodeKey
from frlm_protocol.invites import NOT_BY_RELAY, InviteCode, Role, invite_id
from frlm_protocol.money import Price
from frlm_protocol.runs import Options
from frlm_protocol.tasks import background
from frlm_traces.blobs import hash_of
from frlm_worker.agent import Agent
from frlm_worker.models.backend import ModelOptions
from frlm_worker.models.encoder.reading import open_readers
from frlm_worker.models.encoder.relevance import open_relevance
from frlm_worker.models.specs import EMBEDDED, EMBEDDING, open_backend, parse_spec
from frlm_worker.owner.policy import Policy
from frlm_worker.owner.tools import Tool, ToolSpec
from frlm_worker.pacing.allowance import Allowance
from frlm_worker.pacing.model import Model
from frlm_worker.sandbox.sandbox import Sandboxes

if TYPE_CHECKING:
    from frlm.nodes.provider import Listing
    from frlm_worker.market.provider import Provider

OnPreparing = Callable[[str, int, int], None]


class Terms(Struct, frozen=True):
    """On which the owner of a machine lends it."""

    policy: Policy = field(default_factory=Policy)
    max_job_tokens: int | None = None
    tools: tuple[ToolSpec, ...] = ()
    keep_awake: bool = False
    listing: "Listing | None" = None  # it serves NIP-90 requests too
    hosts: tuple[str, ...] = ()  # the kinds of sandbox in which it runs programs, best first
    price: Price | None = None


def machine_name() -> str:
    return socket.gethostname().partition(".")[0] or "worker"


@asynccontextmanager
async def open_models(
    options: Options,
    on_preparing: OnPreparing,
    max_job_tokens: int | None = None,
    *,
    beside: Sequence[str] = (),
) -> AsyncIterator[list[Model]]:
    """The models that `--model` and `--root` name. The embedded one brings its encoders.

    `beside` holds specs that are not opened, but for which FRLM_API_KEY may have been set.
    """
    if options.root == EMBEDDING:
        raise UsageError(f"{EMBEDDING} cannot be the --root; give it as a --model")
    named = (*options.model, EMBEDDING) if EMBEDDED in options.model else options.model
    wanted = [(parse_spec(text), False) for text in dict.fromkeys(named)]
    if options.root:
        wanted.append((parse_spec(options.root), True))
    specs = (*(spec for spec, _ in wanted), *map(parse_spec, beside))
    # A model that serves root turns as well as sub-queries is opened once, if its window is one.
    windows = {False: options.window, True: options.root_window or options.window}
    openings = {(spec, windows[root]): root for spec, root in wanted}
    async with AsyncExitStack() as stack:
        backends = {
            (spec, window): await stack.enter_async_context(
                open_backend(spec, ModelOptions(window, specs, on_preparing, root))
            )
            for (spec, window), root in openings.items()
        }
        # It has one allowance for both.
        capped = wanted if options.rpm or options.tpm else ()
        allowances = {spec: Allowance(options.rpm, options.tpm) for spec, _ in capped}
        models = [
            Model(
                backends[spec, windows[root]],
                options.slots,
                root,
                allowances.get(spec),
                max_job_tokens,
            )
            for spec, root in wanted
        ]
        if EMBEDDED in options.model and (reranker := await open_relevance(on_preparing)):
            models.append(Model(reranker, max_job_tokens=max_job_tokens))
        if EMBEDDED in options.model:
            models += [Model(t, max_job_tokens=max_job_tokens) for t in open_readers(on_preparing)]
        yield models


async def _open_sandboxes(home: Home, terms: Terms, stack: AsyncExitStack) -> Sandboxes | None:
    if not (terms.hosts or terms.tools):
        return None
    from frlm.nodes.sandboxes import open_kinds

    return await stack.enter_async_context(open_kinds(home, terms.hosts or ("process",)))


def _tools(terms: Terms, sandboxes: Sandboxes) -> list[Model]:
    names = [spec.name for spec in terms.tools]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(f"--tool {twice} is given twice; give each tool its own name")
    return [
        Model(Tool(spec, sandboxes), max_job_tokens=terms.max_job_tokens) for spec in terms.tools
    ]


async def serve_worker(
    home: Home,
    code: InviteCode | None,
    name: str | None,
    options: Options,
    terms: Terms,
    on_preparing: OnPreparing,
) -> None:
    """Serves a conductor, the market or both, until SIGTERM has drained it."""
    if terms.hosts and (code is None or code.relays):
        raise UsageError(NOT_BY_RELAY)
    if terms.tools and "e2b" in terms.hosts:  # no result would say that E2B read their input
        raise UsageError("a --tool does not run in E2B; give it a worker of its own")
    async with AsyncExitStack() as stack:
        key = code and stack.enter_context(invited_key(home, code, "worker", name))
        sandboxes = await _open_sandboxes(home, terms, stack)
        tools = _tools(terms, sandboxes) if sandboxes else []
        opening = open_models(options, on_preparing, terms.max_job_tokens)
        models = await stack.enter_async_context(opening)
        hosted = sandboxes if terms.hosts else None
        agent = (
            key
            and code
            and Agent(key, code.conductor, [*models, *tools], hosted, price=terms.price)
        )
        provider = None
        if terms.listing:
            from frlm.nodes.provider import open_provider

            listed = open_provider(home, terms.listing, name, models)
            provider = await stack.enter_async_context(listed)
        nursery = await stack.enter_async_context(background())
        await _obey_owner(terms, [each for each in (agent, provider) if each], nursery)
        if provider:
            nursery.start_soon(provider.serve, name or "frlm")
        if agent and code and key:
            await serve_until_drained(agent, code, key, name)
        else:
            await _terminated()
        if provider:
            await provider.drain()


async def _obey_owner(
    terms: Terms, takers: "list[Agent | Provider]", nursery: trio.Nursery
) -> None:
    def pause(why: str | None) -> None:
        for each in takers:
            each.pause(why)

    if terms.policy != Policy():
        from frlm_worker.owner.probes import enforce

        await nursery.start(enforce, terms.policy, pause)
    if terms.keep_awake:
        from frlm_worker.owner.awake import keep_awake

        await nursery.start(keep_awake, lambda: min(each.idle_s() for each in takers))


async def _terminated() -> None:
    # Only the first SIGTERM is taken here. A second reaches the caller, as Ctrl-C does.
    with trio.open_signal_receiver(signal.SIGTERM) as signals:
        await anext(signals)


def invited_key(
    home: Home, code: InviteCode, role: Role, name: str | None
) -> AbstractContextManager[NodeKey]:
    if code.role != role:
        raise UsageError(f"that invite is for a {code.role}; ask for `frlm invite --role {role}`")
    # A named node is the same node under any invite.
    label = hash_of(name.encode(errors="replace"))[:12] if name else invite_id(code.secret)
    return home.node_key(f"{role}-{label}", invite_id(code.secret))


async def serve_until_drained(
    agent: Agent, code: InviteCode, key: NodeKey, name: str | None
) -> None:
    name = name or f"{machine_name()}-{key.public[:4]}"
    async with open_access(code, key, agent.model_names) as access, background() as nursery:
        nursery.start_soon(access.stay, agent.serve, code.role, name)
        await _terminated()
        await agent.drain()
