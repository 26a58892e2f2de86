"""Users and teams. Runs, cache and spending are under a user's id, whatever credential was used.

These functions change only the store. A conductor that is running hears of it by `Reload`.
"""

import re
import secrets
import sqlite3
import time

from msgspec import UNSET, Struct, UnsetType

from frlm_conductor.money.quotas import spent_today
from frlm_conductor.scheduling.fleet import OWNER
from frlm_protocol.errors import UsageError
from frlm_protocol.money import NANOS_PER_USD
from frlm_protocol.users import User
from frlm_traces.store import Store

_NAME = re.compile(r"\w(?:[\w.@+' -]{0,62}[\w.])?")


class Quota(Struct, frozen=True):
    """What a user, and its team, may spend in a day. None is no limit, and UNSET no change."""

    nanos: int | UnsetType | None = UNSET
    team: str | UnsetType | None = UNSET
    team_nanos: int | UnsetType | None = UNSET
    shares_cache: bool | UnsetType = UNSET  # the team's choice


def add_user(store: Store, name: str, quota: Quota | None = None) -> User:
    with store.transaction() as db:
        _check_name(db, name)
        insert_user(db, user := secrets.token_hex(6), name, quota or Quota())
    return find_user(store, user)


def insert_user(db: sqlite3.Connection, user: str, name: str, quota: Quota) -> None:
    db.execute("INSERT INTO users (id, name) VALUES (?,?)", (user, name))
    _set_quota(db, user, quota)


def change_user(store: Store, name: str, quota: Quota, new_name: str | None = None) -> User:
    user = find_user(store, name).id
    with store.transaction() as db:
        if new_name is not None:
            _check_name(db, new_name, user)
            db.execute("UPDATE users SET name = ? WHERE id = ?", (new_name, user))
        _set_quota(db, user, quota)
    return find_user(store, user)


def remove_user(store: Store, name: str) -> User:
    """Revokes all of its credentials. Its runs and spending stay, for the owner and the bill."""
    user = find_user(store, name)
    with store.transaction() as db:
        db.execute("UPDATE users SET removed = 1 WHERE id = ?", (user.id,))
        db.execute(
            "UPDATE invites SET revoked = ? WHERE user = ? AND NOT revoked", (time.time(), user.id)
        )
    return user


def find_user(store: Store, name: str) -> User:
    """By its name, in any letter case, or its id."""
    if found := list_users(store, name):
        return found[0]
    raise UsageError(f"there is no user {name!r:.80}; `frlm users list` shows them")


def list_users(store: Store, name: str | None = None) -> list[User]:
    rows = store.query(
        "SELECT users.name, id, team, users.quota, teams.quota, shares_cache FROM users "
        "LEFT JOIN teams ON team = teams.name WHERE NOT removed "
        "AND (?1 IS NULL OR id = ?1 OR users.name = ?1 COLLATE NOCASE) ORDER BY users.name",
        name and name.encode(errors="replace").decode(),
    )
    return [
        User(
            name,
            user,
            team,
            _usd(quota),
            spent_today(store, "id", user) / NANOS_PER_USD,
            _usd(team_quota),
            _usd(spent_today(store, "team", team) if team else None),
            bool(shares_cache),
        )
        for name, user, team, quota, team_quota, shares_cache in rows
    ]


def cache_owner(store: Store, user: str) -> str:
    """Whose cache the user's runs read and fill: its own, unless its team has chosen to share."""
    shared = store.query(
        "SELECT team FROM users JOIN teams ON team = teams.name WHERE id = ? AND shares_cache", user
    )
    return f"team {shared[0][0]}" if shared else user


def _usd(nanos: int | None) -> float | None:
    return None if nanos is None else nanos / NANOS_PER_USD


def _check_name(db: sqlite3.Connection, name: str, user: str = "") -> None:
    _check_spelling(name)
    taken = db.execute(
        "SELECT 1 FROM users WHERE id != ?2 "
        "AND (id = ?1 OR (NOT removed AND name = ?1 COLLATE NOCASE))",
        (name, user),
    ).fetchone()
    if taken or name.lower() == OWNER:
        raise UsageError(f"the name {name!r} is taken; `frlm users set` changes a user")


def _check_spelling(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise UsageError(
            f"{name!r:.80} cannot be a name: use up to 64 letters, digits, spaces and . @ + ' - _"
        )


def _set_quota(db: sqlite3.Connection, user: str, quota: Quota) -> None:
    of_team = {"quota": quota.team_nanos, "shares_cache": quota.shares_cache}
    of_team = {column: value for column, value in of_team.items() if value is not UNSET}
    team = quota.team
    if isinstance(team, str):
        team = _team(db, team, may_be_new=bool(of_team))
    for column, value in (("quota", quota.nanos), ("team", team)):
        if value is not UNSET:
            db.execute(f"UPDATE users SET {column} = ? WHERE id = ?", (value, user))
    (team,) = db.execute("SELECT team FROM users WHERE id = ?", (user,)).fetchone()
    if of_team and team is None:
        raise UsageError("--team-quota and --share-cache are a team's; add --team NAME")
    for column, value in of_team.items():
        db.execute(f"UPDATE teams SET {column} = ? WHERE name = ?", (value, team))


def _team(db: sqlite3.Connection, name: str, *, may_be_new: bool) -> str:
    """A mistyped name must not make a team with no quota."""
    teams: list[str] = [team for (team,) in db.execute("SELECT name FROM teams ORDER BY name")]
    if name in teams:
        return name
    for team in teams:
        if team.casefold() == name.casefold():
            return team
    _check_spelling(name)
    if teams and not may_be_new:
        raise UsageError(
            f"there is no team {name!r}. The teams are: {', '.join(teams)}. "
            "To make a new one, add --team-quota USD, or --team-quota none"
        )
    db.execute("INSERT INTO teams (name) VALUES (?)", (name,))
    return name
