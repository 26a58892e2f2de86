"""Lists and revokes invites and tokens, and drains the machines that they let in.

These functions change only the store. A conductor that is running hears of it by `Reload`.
"""

import time
from collections import defaultdict
from typing import Literal

from msgspec import Struct

from frlm_protocol.errors import UsageError
from frlm_protocol.invites import Role
from frlm_traces.store import Store

_NODE_ID = "substr(key, 1, 16)"


class Invite(Struct, frozen=True):
    id: str
    role: Role
    user: str | None
    state: Literal["unused", "in use", "expired", "revoked"]
    uses_left: int  # how many more nodes it would admit now
    expires: float
    nodes: list[str]


def list_invites(store: Store) -> list[Invite]:
    """The oldest first. Tokens are left out."""
    nodes = defaultdict(list)
    for invite, name in store.query("SELECT invite, name FROM members ORDER BY rowid"):
        nodes[invite].append(name)
    invites = []
    for invite, role, user, uses, expires, revoked in store.query(
        "SELECT invites.id, role, name, uses, expires, revoked FROM invites "
        "LEFT JOIN users ON user = users.id WHERE invites.id NOT IN (SELECT id FROM tokens) "
        "ORDER BY invites.rowid"
    ):
        joined = nodes[invite]
        left = 0 if revoked or time.time() > expires else uses - len(joined)
        state = "revoked" if revoked else "in use" if joined else "unused" if left else "expired"
        invites.append(Invite(invite, role, user, state, left, expires, joined))  # type: ignore[arg-type]
    return invites


def revoke(store: Store, target: str) -> list[str]:
    """Revokes an invite by its id, or those of the node or else the user that `target` names."""
    invites = (
        [invite for (invite,) in store.query("SELECT id FROM invites WHERE id = ?", target)]
        or _invites_of_node(store, target)
        or [
            invite
            for (invite,) in store.query(
                "SELECT invites.id FROM invites JOIN users ON user = users.id "
                "WHERE NOT revoked AND name = ? COLLATE NOCASE",
                target,
            )
        ]
    )
    if not invites:
        raise UsageError(
            f"no node, user or invite is called {target!r}; `frlm invite --list` shows them"
        )
    with store.transaction() as db:
        rows = [(time.time(), invite) for invite in invites]
        db.executemany("UPDATE invites SET revoked = ? WHERE id = ? AND NOT revoked", rows)
    return sorted(invites)


def revoked_invites(store: Store) -> set[str]:
    return {invite for (invite,) in store.query("SELECT id FROM invites WHERE revoked")}


def users_with_access(store: Store) -> set[str]:
    """The ids of those that have a token or a client's invite which is not revoked."""
    sql = "SELECT user FROM invites WHERE role = 'client' AND NOT revoked"
    return {user for (user,) in store.query(sql)}


def drain(store: Store, target: str, *, undo: bool = False) -> list[str]:
    """Takes a node's name or id, or an invite's id for all of its nodes. Gives the nodes' ids."""
    rows = store.query(
        f"SELECT DISTINCT {_NODE_ID}, invite = ?1 FROM members JOIN invites ON invite = id "
        f"WHERE NOT revoked AND role != 'client' AND ?1 IN (name, invite, {_NODE_ID})",
        target,
    )
    nodes = sorted({node for node, _ in rows})
    if not nodes:
        raise UsageError(
            f"no invited worker or validator is called {target!r}; `frlm status` shows them"
        )
    if len(nodes) > 1 and not all(by_invite for _, by_invite in rows):
        raise UsageError(f"several nodes are called {target!r}; name one of {', '.join(nodes)}")
    with store.transaction() as db:
        sql = "DELETE FROM drained WHERE node = ?" if undo else "REPLACE INTO drained VALUES (?)"
        db.executemany(sql, zip(nodes))
    return nodes


def drained_nodes(store: Store) -> set[str]:
    return {node for (node,) in store.query("SELECT node FROM drained")}


def _invites_of_node(store: Store, target: str) -> list[str]:
    """By its name or id. If one user has two machines of that name, the older one is meant."""
    rows = store.query(
        "SELECT invite, key, user FROM members JOIN invites ON invite = id "
        f"WHERE NOT revoked AND ?1 IN (name, {_NODE_ID}) ORDER BY invites.rowid",
        target,
    )
    invites = list(dict.fromkeys(invite for invite, _, _ in rows))
    keys, users = {key for _, key, _ in rows}, {user for _, _, user in rows}
    if len(invites) < 2 or len(keys) == 1:
        return invites
    if len(invites) == 2 and len(users) == 1:
        return invites[:1]
    raise UsageError(
        f"several nodes are called {target!r}; name one of {', '.join(invites)}, "
        "which `frlm invite --list` describes"
    )
