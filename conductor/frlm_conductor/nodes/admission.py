"""Invites, and who they let in.

Anyone can make keys, so all nodes that join with one invite count as one operator.
"""

import secrets
import sqlite3
import time
from dataclasses import dataclass, field, replace

import trio
from msgspec import structs

from frlm_conductor.scheduling.fleet import OWNER
from frlm_protocol.calls import Venue
from frlm_protocol.errors import Refused, StorageError, UsageError
from frlm_protocol.handshake import Hello
from frlm_protocol.invites import Role, invite_id
from frlm_traces.store import Store


@dataclass(frozen=True)
class Member:
    key: str
    name: str
    role: Role
    operator: str
    venue: Venue
    trusted: bool
    run: str | None = None  # set on a client's own worker
    relayed: bool = False
    buyer: str | None = None  # on the market's workers, the client whose run they serve

    @property
    def id(self) -> str:
        # The owner and a client use one key for their own worker and their own validator.
        if self.buyer:
            return f"{self.key[:16]}/{self.run}/{self.operator}"
        own = self.run or self.operator == OWNER
        parts = [self.key[:16], self.run, "validator" if own and self.role == "validator" else None]
        return "/".join(filter(None, parts))


@dataclass(frozen=True)
class Quota:
    """What a client, and the team that it belongs to, may spend in a day."""

    nanos: int | None = None
    team: str | None = None
    team_nanos: int | None = None


def create_invite(
    store: Store,
    role: Role,
    venue: Venue,
    *,
    trusted: bool,
    uses: int,
    lifetime_s: float,
    quota: Quota | None = None,
) -> bytes:
    """Gives the secret, which the store does not keep."""
    secret, expires, quota = secrets.token_bytes(16), time.time() + lifetime_s, quota or Quota()
    trusted = trusted or role == "validator"  # its word is all that a validator is for
    with store.transaction() as db:
        db.execute(
            "INSERT INTO invites VALUES (?,?,?,?,?,?,0,?,?)",
            (invite_id(secret), role, venue, trusted, uses, expires, quota.nanos, quota.team),
        )
        if quota.team_nanos is not None:
            db.execute("INSERT OR REPLACE INTO teams VALUES (?,?)", (quota.team, quota.team_nanos))
    return secret


def revoke(store: Store, target: str) -> list[str]:
    """Revokes an invite by its id, or every invite of the one node that a name or an id names."""
    rows = store.query(
        "SELECT id, key FROM invites LEFT JOIN members ON invite = id "
        "WHERE id = ?1 OR (NOT revoked AND (name = ?1 OR substr(key, 1, 16) = ?1))",
        target,
    )
    operators = sorted({operator for operator, _ in rows})
    if not operators:
        raise UsageError(f"no node or invite is called {target!r}; `frlm status --json` lists them")
    if len(operators) > 1 and len({key for _, key in rows}) > 1:
        raise UsageError(f"several nodes are called {target!r}; name one of {', '.join(operators)}")
    with store.transaction() as db:
        db.executemany("UPDATE invites SET revoked = 1 WHERE id = ?", zip(operators))
    return operators


@dataclass
class _Crowd:
    arrivals: list[tuple[str, Hello]] = field(default_factory=list)
    verdicts: list[Member | Refused] = field(default_factory=list)
    trouble: str = "the node could not be recorded"
    judged: trio.Event = field(default_factory=trio.Event)


class Admission:
    """Nodes that arrive together share one write to disk, which is most of a join's time."""

    def __init__(self, store: Store, conductor: str) -> None:
        self._store = store
        self._conductor = conductor
        self._crowd = _Crowd()
        self._judging = trio.Lock()

    async def admit(self, key: str, hello: Hello) -> Member:
        """Raises Refused or StorageError."""
        if hello.market:
            if hello.role != "worker" or not hello.run:
                raise Refused("only a client's own worker speaks for the market")
            # The client holds the link, but others give the answers.
            own = await self.admit(key, structs.replace(hello, market=None))
            operator = f"swarm:{hello.market}"
            return replace(own, operator=operator, venue="edge", trusted=False, buyer=own.operator)
        if key == self._conductor:
            return Member(key, hello.name, hello.role, OWNER, "local", trusted=True, run=hello.run)
        crowd, place = self._crowd, len(self._crowd.arrivals)
        crowd.arrivals.append((key, hello))
        if not place:
            await self._judge(crowd)
        await crowd.judged.wait()
        if not crowd.verdicts:
            raise StorageError(crowd.trouble)
        if isinstance(verdict := crowd.verdicts[place], Refused):
            raise verdict
        return verdict

    async def _judge(self, crowd: _Crowd) -> None:
        # The first to arrive does this for all, so its own time running out must not stop it.
        with trio.CancelScope(shield=True):
            async with self._judging:
                self._crowd = _Crowd()
                try:
                    crowd.verdicts = await trio.to_thread.run_sync(self._verdicts, crowd)
                except StorageError as error:
                    crowd.trouble = str(error)
                crowd.judged.set()

    def _verdicts(self, crowd: _Crowd) -> list[Member | Refused]:
        verdicts: list[Member | Refused] = []
        with self._store.transaction() as db:
            for key, hello in crowd.arrivals:
                try:
                    verdicts.append(_by_invite(db, key, hello))
                except Refused as refusal:
                    verdicts.append(refusal)
        return verdicts


def _by_invite(db: sqlite3.Connection, key: str, hello: Hello) -> Member:
    """Raises Refused. A key that an invite has admitted once may return after it expires."""
    invite = invite_id(hello.secret)
    row = db.execute(
        "SELECT role, venue, trusted, expires, revoked, "
        "uses - (SELECT count(*) FROM members WHERE invite = ?1), "
        "(SELECT name FROM members WHERE invite = ?1 AND key = ?2) FROM invites WHERE id = ?1",
        (invite, key),
    ).fetchone()
    if row is None:
        raise Refused("this conductor does not know that invite; ask for a new one")
    role, venue, trusted, expires, revoked, uses_left, known_as = row
    if revoked:
        raise Refused("the invite was revoked; ask for a new one")
    clients_worker = role == "client" and hello.role != "client" and hello.run is not None
    if not clients_worker and (hello.role != role or hello.run is not None):
        raise Refused(f"the invite is for a {role}; ask for `frlm invite --role {hello.role}`")
    if known_as is None:
        if time.time() > expires:
            raise Refused("the invite has expired; ask for a new one")
        if uses_left <= 0:
            raise Refused("the invite is used up; ask for a new one, or one with more --uses")
        if clients_worker:
            raise Refused("a client joins before its own worker does")
    if clients_worker:
        return Member(key, hello.name, hello.role, invite, "local", trusted=True, run=hello.run)
    if known_as != hello.name:
        db.execute("INSERT OR REPLACE INTO members VALUES (?,?,?)", (invite, key, hello.name))
    return Member(key, hello.name, role, invite, venue, bool(trusted))
