"""`/v1/users`, `/v1/tokens` and `/v1/spending`: who shares the conductor, and what they spend."""

import time
from collections import Counter, defaultdict
from functools import partial
from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import asdict
from starlette.requests import Request
from starlette.responses import Response

from frlm.http.bodies import parameters
from frlm.http.callers import Caller
from frlm.http.replies import invalid, reply
from frlm_conductor.nodes.tokens import create_token, identify, list_tokens
from frlm_conductor.people import users
from frlm_conductor.people.credentials import Invite, list_invites
from frlm_conductor.people.sign_ins import create_code
from frlm_protocol.money import NANOS_PER_USD, nanos
from frlm_protocol.options import Dollars
from frlm_protocol.users import User
from frlm_traces.receipts import user_names


class Token(Struct):
    id: str
    created: float


class Person(User, frozen=True):
    """`invites` are those of the user's machines."""

    tokens: list[Token]
    invites: list[Invite]


class UserList(Struct):
    users: list[Person]


class UserChange(Struct, forbid_unknown_fields=True):
    """As the flags of `frlm users`. A null quota is no limit, and what is left out stays."""

    name: str | None = None
    quota: Dollars | UnsetType | None = UNSET
    team: str | UnsetType | None = UNSET
    team_quota: Dollars | UnsetType | None = UNSET
    shares_cache: bool | UnsetType = UNSET

    def as_quota(self) -> users.Quota:
        return users.Quota(
            _nanos(self.quota), self.team, _nanos(self.team_quota), self.shares_cache
        )


class NewToken(Struct, forbid_unknown_fields=True):
    user: str


class TokenMade(Struct):
    """Neither is shown again. `code` signs in once, within 10 minutes, at /#code=CODE."""

    id: str
    token: str
    code: str


class Period(Struct):
    days: Annotated[int, Meta(ge=1, le=3660, description="Up to today, in UTC")] = 30


class Spent(Struct):
    name: str
    calls: int
    cost: float  # USD


class Spending(Struct):
    """From the signed receipts. Until `is_whole`, they are still being read after a restart."""

    by_user: list[Spent]
    by_team: list[Spent]
    by_model: list[Spent]
    by_day: list[Spent]
    is_whole: bool


async def listing(request: Request, caller: Caller) -> Response:
    def people() -> list[Person]:
        tokens, invites = defaultdict(list), defaultdict[str | None, list[Invite]](list)
        for token, (created, user) in list_tokens(caller.store).items():
            tokens[user].append(Token(token, created))
        for each in list_invites(caller.store):
            if each.state in ("unused", "in use"):
                invites[each.user].append(each)
        return [
            Person(**asdict(user), tokens=tokens[user.name], invites=invites[user.name])
            for user in users.list_users(caller.store, caller.only_user)
        ]

    return reply(UserList(await caller.in_thread(people)))


async def add(request: Request, caller: Caller) -> Response:
    async with caller.front.bodies.read(request, UserChange) as asked:
        if asked.name is None:
            raise invalid("a new user needs a name", "name")
        return reply(await caller.manage(users.add_user, asked.name, asked.as_quota()), 201)


async def change(request: Request, caller: Caller) -> Response:
    async with caller.front.bodies.read(request, UserChange) as asked:
        name = request.path_params["user"]
        return reply(await caller.manage(users.change_user, name, asked.as_quota(), asked.name))


async def remove(request: Request, caller: Caller) -> Response:
    await caller.manage(users.remove_user, request.path_params["user"])
    await caller.in_thread(caller.front.uploads.sweep)
    return Response(status_code=204)


async def add_token(request: Request, caller: Caller) -> Response:
    store = caller.store
    async with caller.front.bodies.read(request, NewToken) as asked:
        token = await caller.in_thread(partial(create_token, store, user=asked.user))
    if not (found := identify(store, token.encode())):
        raise invalid("that user has just been removed", "user")
    return reply(TokenMade(found, token, await caller.in_thread(create_code, store, found)), 201)


async def spending(request: Request, caller: Caller) -> Response:
    count, totals = parameters(request, Period).days, await caller.front.receipt_totals()
    moments = (time.gmtime(time.time() - 86_400 * back) for back in reversed(range(count)))
    days = [time.strftime("%Y-%m-%d", moment) for moment in moments]

    def add_up() -> Spending:
        names = user_names(caller.store)
        by_user, by_team, by_model, by_day = _Sums(), _Sums(), _Sums(), _Sums()
        for (day, client, team, model), calls, cost in totals.spending():
            if day >= days[0] and caller.only_user in (None, client):
                by_user.add(names.get(client, client), calls, cost)
                by_team.add(team, calls, cost)
                by_model.add(model, calls, cost)
                by_day.add(day, calls, cost)
        daily = [by_day.of(day) for day in days]
        return Spending(
            by_user.ranked(), by_team.ranked(), by_model.ranked(), daily, totals.is_whole
        )

    return reply(await caller.in_thread(add_up))


class _Sums:
    """Calls and their cost, by name."""

    def __init__(self) -> None:
        self._calls, self._nanos = Counter[str](), Counter[str]()

    def add(self, name: str, calls: int, cost_nanos: int) -> None:
        self._calls[name] += calls
        self._nanos[name] += cost_nanos

    def of(self, name: str) -> Spent:
        return Spent(name, self._calls[name], self._nanos[name] / NANOS_PER_USD)

    def ranked(self) -> list[Spent]:
        """The dearest first."""
        return sorted(map(self.of, self._calls), key=lambda each: (-each.cost, -each.calls))


def _nanos(usd: float | UnsetType | None) -> int | UnsetType | None:
    return usd if usd is None or usd is UNSET else nanos(usd)
