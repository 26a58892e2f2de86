"""`/v1/machines` and `/v1/invites`: the workers and validators, and letting them in and out."""

from functools import partial
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict
from starlette.requests import Request
from starlette.responses import Response

from frlm.http.callers import Caller
from frlm.http.replies import Problem, invalid, reply
from frlm.inviting import check_relayed, invite_code
from frlm_conductor.clients.status import describe_nodes, visible_nodes
from frlm_conductor.nodes.admission import create_invite
from frlm_conductor.people import credentials
from frlm_protocol.calls import Venue
from frlm_protocol.control import WorkerStatus
from frlm_protocol.invites import Role, invite_id
from frlm_protocol.money import NANOS_PER_USD
from frlm_traces.receipts import user_names


class Machine(WorkerStatus, kw_only=True):
    """`operator` is its invite's id. `earned` is in USD, and null if it is not the caller's."""

    role: Literal["worker", "validator"]
    trusted: bool
    is_drained: bool
    user: str | None
    seconds_per_call: float | None
    earned: float | None


class MachineList(Struct):
    machines: list[Machine]
    queued: int  # jobs that wait for a slot


class NewInvite(Struct, forbid_unknown_fields=True):
    """Each means what the flag of `frlm invite` does."""

    role: Role = "worker"
    venue: Venue = "edge"
    via: Literal["direct", "relay"] = "direct"
    trusted: bool = False
    uses: Annotated[int, Meta(ge=1, le=10**6)] = 1
    expires: Annotated[float, Meta(gt=0, le=10**6)] = 24
    user: str | None = None


class InviteMade(Struct):
    """If `is_local`, the conductor listens on loopback, so only its own machine can join."""

    id: str
    code: str
    is_local: bool


class InviteList(Struct):
    invites: list[credentials.Invite]
    has_relay: bool


async def listing(request: Request, caller: Caller) -> Response:
    totals, services = await caller.front.receipt_totals(), caller.front.registry.services
    earnings, names = await caller.in_thread(lambda: (totals.earnings(), user_names(caller.store)))
    queued, machines = services.dispatcher.scheduler.queued(), []
    nodes = visible_nodes(caller.front.registry, caller.user)
    described = describe_nodes(nodes, queued, services)
    for node in nodes:
        times = [lane.latency_s for lane in node.lanes if lane.latency_s is not None]
        is_theirs = caller.is_owner or node.user == caller.user
        earned = earnings[node.operator, node.name] / NANOS_PER_USD
        machines.append(
            Machine(
                **asdict(described[node.id]),
                role="validator" if node.validator else "worker",
                trusted=node.trusted,
                is_drained=node.drained,
                user=names.get(node.user or "") if is_theirs else None,
                seconds_per_call=round(times[0], 3) if times else None,
                earned=earned if is_theirs and totals.is_whole else None,
            )
        )
    return reply(MachineList(machines, queued.total()))


async def drain(request: Request, caller: Caller) -> Response:
    change = partial(credentials.drain, undo=request.method == "DELETE")
    await caller.manage(change, request.path_params["machine"])
    return Response(status_code=204)


async def invites(request: Request, caller: Caller) -> Response:
    found = await caller.in_thread(credentials.list_invites, caller.store)
    listening = caller.front.home.listening()
    return reply(InviteList(found, bool(listening and listening.relays)))


async def invite(request: Request, caller: Caller) -> Response:
    home = caller.front.home
    async with caller.front.bodies.read(request, NewInvite) as asked:
        relayed = asked.via == "relay"
    if not (listening := home.listening()):
        raise invalid("this conductor does not listen for machines")
    if relayed:
        check_relayed(listening, asked.role)
    create = partial(
        create_invite,
        trusted=asked.trusted,
        uses=asked.uses,
        lifetime_s=asked.expires * 3600,
        user=asked.user,
    )
    secret = await caller.in_thread(create, caller.store, asked.role, asked.venue)
    code = invite_code(home, listening, secret, asked.role, relayed=relayed).encode()
    return reply(InviteMade(invite_id(secret), code, listening.is_loopback and not relayed), 201)


async def revoke(request: Request, caller: Caller) -> Response:
    """An invite, or the token that has its id."""
    (target,) = request.path_params.values()
    if not caller.store.query("SELECT 1 FROM invites WHERE id = ?", target):
        raise Problem(404, "not_found", f"no invite or token has the id {target!r:.80}")
    await caller.client.revoke(target)
    return Response(status_code=204)
