"""Invites, and who they let in.

Anyone can make keys, so all nodes that join with one invite count as one operator.
"""

import secrets
import sqlite3
import time

import trio
from msgspec import Struct, field, structs
from msgspec.structs import replace

from frlm_conductor.people.users import Quota, find_user, insert_user
from frlm_conductor.scheduling.fleet import OWNER
from frlm_protocol.calls import Venue
from frlm_protocol.errors import Refused, StorageError, UsageError
from frlm_protocol.handshake import Hello
from frlm_protocol.invites import Role, invite_id
from frlm_traces.store import Store


class Member(Struct, frozen=True):
    key: str
    name: str
    role: Role
    operator: str
    venue: Venue
    trusted: bool
    run: str | None = None  # set on a client's own worker
    relayed: bool = False
    buyer: str | None = None  # on the market's workers, the client whose run they serve
    user: str | None = None  # the id of the one whose invite it has

    @property
    def client(self) -> str:
        """Whose runs it may see, or as a run's own worker serve."""
        return self.user or self.operator

    @property
    def id(self) -> str:
        # The owner and a client use one key for their own worker and their own validator.
        if self.buyer:
            return f"{self.key[:16]}/{self.run}/{self.operator}"
        own = self.run or self.operator == OWNER
        parts = [self.key[:16], self.run, "validator" if own and self.role == "validator" else None]
        return "/".join(filter(None, parts))


def create_invite(
    store: Store,
    role: Role,
    venue: Venue,
    *,
    trusted: bool,
    uses: int,
    lifetime_s: float,
    user: str | None = None,
    quota: Quota | None = None,
) -> bytes:
    """Gives the secret, which the store does not keep.

    A client's invite with no `user` makes one, with `quota`, whose name is the invite's id.
    """
    secret, now = secrets.token_bytes(16), time.time()
    invite, owner = invite_id(secret), None if user is None else find_user(store, user).id
    trusted = trusted or role == "validator"  # its word is all that a validator is for
    with store.transaction() as db:
        if owner is None and role == "client":
            insert_user(db, owner := invite, invite, quota or Quota())
        elif db.execute("SELECT 1 FROM users WHERE id = ? AND removed", (owner,)).fetchone():
            raise UsageError(f"the user {user!r} has just been removed")
        row = invite, role, venue, trusted, uses, now + lifetime_s, now, owner
        db.execute("INSERT INTO invites VALUES (?,?,?,?,?,?,0,?,?)", row)
    return secret


class _Crowd(Struct):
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
            return replace(own, operator=operator, venue="edge", trusted=False, buyer=own.client)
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
        "SELECT role, venue, trusted, expires, revoked, user, created, "
        "uses - (SELECT count(*) FROM members WHERE invite = ?1), "
        "(SELECT name FROM members WHERE invite = ?1 AND key = ?2) FROM invites WHERE id = ?1",
        (invite, key),
    ).fetchone()
    if row is None:
        raise Refused("this conductor does not know that invite; ask for a new one")
    role, venue, trusted, expires, revoked, user, created, uses_left, known_as = row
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
        if db.execute(
            "SELECT 1 FROM members JOIN invites ON invite = id WHERE key = ? AND revoked > ?",
            (key, created),
        ).fetchone():
            raise Refused("this machine was revoked after the invite was made; ask for a new one")
        if clients_worker:
            raise Refused("a client joins before its own worker does")
    if clients_worker:
        return Member(key, hello.name, hello.role, invite, "local", True, hello.run, user=user)
    if known_as != hello.name:
        db.execute("INSERT OR REPLACE INTO members VALUES (?,?,?)", (invite, key, hello.name))
    return Member(key, hello.name, role, invite, venue, bool(trusted), user=user)
