"""Invites, and who they let in. Keys are free, so the invite is the operator."""

import secrets
import time
from dataclasses import dataclass, replace

from msgspec import structs

from frlm_protocol.calls import Venue
from frlm_protocol.errors import Refused, UsageError
from frlm_protocol.handshake import Hello
from frlm_protocol.invites import Role, invite_id
from frlm_traces.store import Store

OWNER = "owner"  # the operator of whatever holds the conductor's own key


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


def admit(store: Store, conductor: str, key: str, hello: Hello) -> Member:
    """Raises Refused. A key that an invite has admitted once may return after it expires."""
    if hello.market:
        if hello.role != "worker" or not hello.run:
            raise Refused("only a client's own worker speaks for the market")
        # The client holds the link, but others give the answers.
        own = admit(store, conductor, key, structs.replace(hello, market=None))
        operator = f"swarm:{hello.market}"
        return replace(own, operator=operator, venue="edge", trusted=False, buyer=own.operator)
    if key == conductor:
        return Member(key, hello.name, hello.role, OWNER, "local", trusted=True, run=hello.run)
    invite = invite_id(hello.secret)
    rows = store.query(
        "SELECT role, venue, trusted, uses, expires, revoked FROM invites WHERE id = ?", invite
    )
    if not rows:
        raise Refused("this conductor does not know that invite; ask for a new one")
    role, venue, trusted, uses, expires, revoked = rows[0]
    if revoked:
        raise Refused("the invite was revoked; ask for a new one")
    clients_worker = role == "client" and hello.role != "client" and hello.run is not None
    if not clients_worker and (hello.role != role or hello.run is not None):
        raise Refused(f"the invite is for a {role}; ask for `frlm invite --role {hello.role}`")
    with store.transaction() as db:
        keys = {row[0] for row in db.execute("SELECT key FROM members WHERE invite = ?", (invite,))}
        if key not in keys:
            if time.time() > expires:
                raise Refused("the invite has expired; ask for a new one")
            if len(keys) >= uses:
                raise Refused("the invite is used up; ask for a new one, or one with more --uses")
        if not clients_worker:
            db.execute("INSERT OR REPLACE INTO members VALUES (?,?,?)", (invite, key, hello.name))
        elif key not in keys:
            raise Refused("a client joins before its own worker does")
    if clients_worker:
        return Member(key, hello.name, hello.role, invite, "local", trusted=True, run=hello.run)
    return Member(key, hello.name, role, invite, venue, bool(trusted))
