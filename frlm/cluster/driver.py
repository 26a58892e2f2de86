"""Invites the pools, keeps them in step with the conductor's queue, and tidies up."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import dataclass

import ray
import trio

from frlm.client.client import Client
from frlm.client.connecting import connect
from frlm.cluster.pool import ActorPool
from frlm.cluster.scaling import Bounds, Scaler
from frlm.home import Home
from frlm_conductor.nodes.admission import create_invite
from frlm_conductor.people.credentials import revoke
from frlm_protocol.errors import FrlmError, LinkClosed, UsageError
from frlm_protocol.invites import InviteCode, Role, invite_id
from frlm_protocol.links.tls import Certificate
from frlm_protocol.runs import Options
from frlm_traces.store import Store

log = logging.getLogger("frlm.cluster")

POLL_S = 1.0
FAREWELL_S = 10.0  # for the jobs in flight at Ctrl-C. Any that take longer go to other workers.
# A pool may first grow long after it started. Its invite ends by being revoked.
_INVITE_LIFETIME_S = 10 * 365 * 86_400


@dataclass(frozen=True)
class Plan:
    bounds: Mapping[Role, Bounds]
    options: Options
    resources: Mapping[str, float]  # of each actor, in Ray's words
    addresses: tuple[str, ...]  # the conductor's
    trusted: bool
    idle_s: float


@contextmanager
def attached_to_ray(address: str) -> Iterator[None]:
    """Leaving ends every actor, since they belong to this process. So does its death."""
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise UsageError(
            f"cannot join the Ray cluster at {address!r}; start one or give --address. {cause}"
        ) from error
    try:
        yield
    except (ConnectionError, ray.exceptions.RayError) as error:
        raise FrlmError(f"lost the Ray cluster: {' '.join(str(error).split())}") from error
    finally:
        ray.shutdown()


async def serve_cluster(home: Home, plan: Plan) -> None:
    async with AsyncExitStack() as stack:
        store = stack.enter_context(Store(home.path))
        client = await stack.enter_async_context(connect(home=home.path))
        pools: list[ActorPool] = []
        for role, bounds in plan.bounds.items():
            if bounds.most:
                code = _invite(home, store, role, plan)
                stack.push_async_callback(_revoke, client, store, invite_id(code.secret))
                pools.append(
                    ActorPool(code, plan.options, Scaler(bounds, plan.idle_s), plan.resources)
                )
        stack.push_async_callback(_dismiss, pools)
        await _follow_queue(client, pools)


def _invite(home: Home, store: Store, role: Role, plan: Plan) -> InviteCode:
    """One for a whole pool: whoever runs the cluster is one operator, with one vote."""
    secret = create_invite(
        store,
        role,
        "datacenter",
        trusted=plan.trusted,
        uses=plan.bounds[role].most,
        lifetime_s=_INVITE_LIFETIME_S,
    )
    pin = Certificate.load(home.keys).pin
    return InviteCode(home.key().public, secret, role, plan.addresses, pin)


async def _follow_queue(client: Client, pools: Sequence[ActorPool]) -> None:
    in_touch = True
    while True:
        try:
            now = await client.status()
        except LinkClosed as error:
            if in_touch:
                log.info("%s; the actors stay as they are until it is back", error)
            in_touch = False
        else:
            in_touch = True
            nodes, waits = [*now.workers, *now.validators], any(run.waiting for run in now.runs)
            for pool in pools:
                for_it = waits and pool.role == "worker"
                await trio.to_thread.run_sync(pool.adjust, nodes, for_it, time.monotonic())
        await trio.sleep(POLL_S)


async def _dismiss(pools: Sequence[ActorPool]) -> None:
    with trio.CancelScope(shield=True):
        for pool in pools:
            await trio.to_thread.run_sync(pool.drain_all, time.monotonic() + FAREWELL_S)
        while any(pools):
            await trio.sleep(POLL_S / 10)
            for pool in pools:
                await trio.to_thread.run_sync(pool.reap, time.monotonic())


async def _revoke(client: Client, store: Store, operator: str) -> None:
    revoke(store, operator)  # which holds even if the conductor is down
    with trio.move_on_after(FAREWELL_S, shield=True), suppress(LinkClosed):
        await client.revoke(operator)
    log.info("revoked the invite %s", operator)
