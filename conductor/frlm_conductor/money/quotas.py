"""What a client, and its team, may spend in a day. Days are UTC."""

import time

from frlm_conductor.money.ledger import SpendingLimit
from frlm_traces.journal import Journal
from frlm_traces.store import Store

_DAY_S = 86_400


def today() -> int:
    return int(time.time() // _DAY_S)


class Quotas:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._day = 0
        self._limits: dict[str, SpendingLimit] = {}
        self._clients: dict[str, list[SpendingLimit]] = {}

    def limits(self, client: str) -> list[SpendingLimit]:
        if self._day != today():
            self._day, self._limits, self._clients = today(), {}, {}
        if client not in self._clients:
            self._clients[client] = self._load(client)
        return self._clients[client]

    def reload(self, client: str) -> None:
        """A later invite may have changed the team's quota."""
        self._clients.pop(client, None)

    def _load(self, client: str) -> list[SpendingLimit]:
        rows = self._store.query(
            "SELECT invites.quota, team, teams.quota FROM invites "
            "LEFT JOIN teams ON team = teams.name WHERE id = ?",
            client,
        )
        quota, team, team_quota = rows[0] if rows else (None, None, None)
        limits = []
        if quota is not None:
            limits.append(self._limit("quota", "id", client, quota))
        if team_quota is not None:
            limits.append(self._limit("team-quota", "team", team, team_quota))
        return limits

    def _limit(self, name: str, column: str, who: str, amount: int) -> SpendingLimit:
        if (key := f"{column}:{who}") not in self._limits:
            ((spent,),) = self._store.query(
                "SELECT coalesce(sum(nanos), 0) FROM spending JOIN invites ON client = id "
                f"WHERE day = ? AND {column} = ?",
                self._day,
                who,
            )
            self._limits[key] = SpendingLimit(name, amount, spent=spent)
        self._limits[key].amount = amount
        return self._limits[key]


def record_spending(journal: Journal, day: int, client: str, amount: int) -> None:
    """A negative amount gives back the unused part of a reservation."""
    journal.add("INSERT INTO spending", (day, client, amount))
