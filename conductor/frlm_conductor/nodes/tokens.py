"""Bearer tokens for the HTTP front. They are random, so a plain hash is enough to keep them by."""

import hashlib
import secrets
import time

from frlm_protocol.errors import UsageError
from frlm_traces.store import Store

_ID_CHARS = 12


def create_token(store: Store) -> str:
    """Gives the token, which the store does not keep."""
    token = f"frlm_{secrets.token_urlsafe(32)}"
    hashed = _hash(token)
    with store.transaction() as db:
        db.execute("INSERT INTO tokens VALUES (?,?,?)", (hashed[:_ID_CHARS], hashed, time.time()))
    return token


def identify(store: Store, token: str) -> str | None:
    """The token's id, if it is valid."""
    rows = store.query("SELECT id FROM tokens WHERE hash = ?", _hash(token))
    return rows[0][0] if rows else None


def list_tokens(store: Store) -> dict[str, float]:
    """When each was created, by its id."""
    return dict(store.query("SELECT id, created FROM tokens ORDER BY created"))


def revoke_token(store: Store, target: str) -> str:
    """Takes an id or the token itself, and gives the id."""
    found = target if target in list_tokens(store) else identify(store, target)
    if found is None:
        raise UsageError("there is no such token; `frlm token --list` gives their ids")
    with store.transaction() as db:
        db.execute("DELETE FROM tokens WHERE id = ?", (found,))
    return found


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
