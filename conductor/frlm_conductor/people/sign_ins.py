"""Signing in to the console: a code that works once, and the session for which it is exchanged.

Each stands for a token, and ends when that is revoked, or else for the conductor's owner.
"""

import secrets
import time
from typing import NamedTuple

from frlm_conductor.scheduling.fleet import OWNER
from frlm_traces.blobs import hash_of
from frlm_traces.store import Store

CODE_S = 10 * 60
SESSION_S = 14 * 86_400
MAX_SIGN_INS = 100  # of one token, or of the owner; past that the oldest end


class Holder(NamedTuple):
    """Whose a token, a code or a session is."""

    user: str  # an id, or OWNER
    token: str | None  # its id; None for the owner


def create_code(store: Store, token: str | None = None) -> str:
    return _create(store, token, None, CODE_S)


def create_session(store: Store, token: str | None, host: str) -> str:
    return _create(store, token, host, SESSION_S)


def find_code(store: Store, code: bytes) -> Holder | None:
    return _find(store, code, "host IS NULL")


def find_session(store: Store, secret: bytes, host: str | None = None) -> Holder | None:
    """With no `host`, one that was opened under any name."""
    return _find(store, secret, "host = coalesce(?, host)", host)


def end(store: Store, secret: bytes) -> bool:
    with store.transaction() as db:
        return bool(db.execute("DELETE FROM sign_ins WHERE hash = ?", [hash_of(secret)]).rowcount)


def holder_of(store: Store, token: str) -> Holder:
    return Holder(store.query("SELECT user FROM invites WHERE id = ?", token)[0][0], token)


def _create(store: Store, token: str | None, host: str | None, lifetime_s: float) -> str:
    secret, now = secrets.token_urlsafe(32), time.time()
    with store.transaction() as db:
        row = hash_of(secret.encode()), token, host, now + lifetime_s
        db.execute("INSERT INTO sign_ins VALUES (?,?,?,?)", row)
        db.execute(
            "DELETE FROM sign_ins WHERE expires < ? OR rowid IN "
            "(SELECT rowid FROM sign_ins WHERE token IS ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
            (now, token, MAX_SIGN_INS),
        )
    return secret


def _find(store: Store, secret: bytes, condition: str, *values: object) -> Holder | None:
    rows = store.query(
        "SELECT user, token FROM sign_ins LEFT JOIN invites ON token = id WHERE hash = ? "
        f"AND sign_ins.expires > ? AND (token IS NULL OR NOT revoked) AND {condition}",
        hash_of(secret),
        time.time(),
        *values,
    )
    return next((Holder(user if token else OWNER, token) for user, token in rows), None)
