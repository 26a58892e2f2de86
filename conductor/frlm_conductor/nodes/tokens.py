"""Bearer tokens for the HTTP front. They are random, so a plain hash is enough to keep them by.

A token stands for a client's invite, under the same id, and so has its user's runs, cache and
quotas. The invite admits no key: only the front, which holds the conductor's, speaks for it.
"""

import hashlib
import secrets
import time

from frlm_conductor.nodes.admission import Member, create_invite
from frlm_conductor.people.sign_ins import find_session
from frlm_conductor.people.users import Quota
from frlm_protocol.errors import Refused, UsageError
from frlm_protocol.handshake import Hello
from frlm_protocol.invites import invite_id
from frlm_traces.store import Store

SCRAPER = "(metrics)"  # in place of a user's id, for a token that reads only /metrics
_VALID = "tokens JOIN invites USING (id) WHERE NOT revoked"


def create_token(store: Store, quota: Quota | None = None, *, user: str | None = None) -> str:
    """Gives the token, which the store does not keep."""
    secret = create_invite(
        store, "client", "edge", trusted=False, uses=0, lifetime_s=0, user=user, quota=quota
    )
    return _token_for(store, invite_id(secret))


def create_scrapers_token(store: Store) -> str:
    """Its invite has a role that no node can ask for."""
    with store.transaction() as db:
        row = (invite := invite_id(secrets.token_bytes(16))), time.time(), SCRAPER
        db.execute("INSERT INTO invites VALUES (?,'metrics','edge',0,0,0,0,?,?)", row)
    return _token_for(store, invite)


def _token_for(store: Store, invite: str) -> str:
    token = f"frlm_{secrets.token_urlsafe(32)}"
    with store.transaction() as db:
        row = invite, _hash(token.encode()), time.time()
        db.execute("INSERT INTO tokens VALUES (?,?,?)", row)
    return token


def identify(store: Store, token: bytes) -> str | None:
    """The token's id, if it is valid."""
    rows = store.query(f"SELECT id FROM {_VALID} AND hash = ?", _hash(token))
    return rows[0][0] if rows else None


def admit_token(store: Store, key: str, hello: Hello) -> Member:
    """Raises Refused. The hello's secret is the token, or a session that stands for one."""
    client = identify(store, hello.secret)
    if not client and (session := find_session(store, hello.secret)):
        client = session.token
    if hello.role != "client" or not client:
        raise Refused("the token was revoked; ask for a new one")
    ((user,),) = store.query("SELECT user FROM invites WHERE id = ?", client)
    return Member(key, hello.name, "client", client, "edge", trusted=False, user=user)


def list_tokens(store: Store) -> dict[str, tuple[float, str]]:
    """When each was created, and its user's name, by its id."""
    name = "coalesce((SELECT name FROM users WHERE users.id = user), user)"
    rows = store.query(f"SELECT id, tokens.created, {name} FROM {_VALID} ORDER BY tokens.created")
    return {token: (created, user) for token, created, user in rows}


def find_token(store: Store, target: str) -> str:
    """Takes an id or the token itself, and gives the id."""
    if target in list_tokens(store):
        return target
    if found := identify(store, target.encode(errors="replace")):
        return found
    raise UsageError("there is no such token; `frlm token --list` gives their ids")


def _hash(token: bytes) -> str:
    return hashlib.sha256(token).hexdigest()
