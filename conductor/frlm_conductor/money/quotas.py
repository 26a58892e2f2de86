"""What a user, and its team, may spend in a day. Days are UTC."""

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

    def reload(self, client: str | None = None) -> None:
        """A user's quota or team may have changed, or with None anyone's."""
        if client is None:
            self._clients.clear()
        else:
            self._clients.pop(client, None)

    def _load(self, client: str) -> list[SpendingLimit]:
        rows = self._store.query(
            "SELECT users.quota, team, teams.quota FROM users "
            "LEFT JOIN teams ON team = teams.name WHERE id = ?",
            client,
        )
        if not rows:
            return []
        ((quota, team, team_quota),) = rows
        limits = [self._limit("quota", "id", client, quota)]
        if team is not None:
            limits.append(self._limit("team-quota", "team", team, team_quota))
        return [limit for limit in limits if limit]

    def _limit(self, name: str, column: str, who: str, amount: int | None) -> SpendingLimit | None:
        key = f"{column}:{who}"
        if amount is None:
            self._limits.pop(key, None)  # it counts nothing meanwhile, so it must be read again
            return None
        if key not in self._limits:
            spent = spent_today(self._store, column, who)
            self._limits[key] = SpendingLimit(name, amount, spent=spent)
        self._limits[key].amount = amount
        return self._limits[key]


def spent_today(store: Store, column: str, who: str) -> int:
    """In nanos, by the users with that `id` or `team`. What is reserved counts."""
    ((spent,),) = store.query(
        "SELECT coalesce(sum(nanos), 0) FROM spending JOIN users ON client = id "
        f"WHERE day = ? AND {column} = ?",
        today(),
        who,
    )
    return int(spent)


def record_spending(journal: Journal, day: int, client: str, amount: int) -> None:
    """A negative amount gives back the unused part of a reservation."""
    journal.add("INSERT INTO spending", (day, client, amount))
