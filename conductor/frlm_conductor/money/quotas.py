"""What a client, and its team, may spend in a day. Days are UTC."""

import time

from frlm_conductor.money.ledger import Pot
from frlm_traces.journal import Journal
from frlm_traces.store import Store

_DAY_S = 86_400


def today() -> int:
    return int(time.time() // _DAY_S)


class Quotas:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._day = 0
        self._pots: dict[str, Pot] = {}
        self._clients: dict[str, list[Pot]] = {}

    def pots(self, client: str) -> list[Pot]:
        if self._day != today():
            self._day, self._pots, self._clients = today(), {}, {}
        if client not in self._clients:
            self._clients[client] = self._load(client)
        return self._clients[client]

    def reload(self, client: str) -> None:
        """A later invite may have changed the team's quota."""
        self._clients.pop(client, None)

    def _load(self, client: str) -> list[Pot]:
        rows = self._store.query(
            "SELECT invites.quota, team, teams.quota FROM invites "
            "LEFT JOIN teams ON team = teams.name WHERE id = ?",
            client,
        )
        quota, team, team_quota = rows[0] if rows else (None, None, None)
        pots = []
        if quota is not None:
            pots.append(self._pot("quota", "id", client, quota))
        if team_quota is not None:
            pots.append(self._pot("team-quota", "team", team, team_quota))
        return pots

    def _pot(self, name: str, column: str, who: str, limit: int) -> Pot:
        if (key := f"{column}:{who}") not in self._pots:
            ((spent,),) = self._store.query(
                "SELECT coalesce(sum(nanos), 0) FROM spending JOIN invites ON client = id "
                f"WHERE day = ? AND {column} = ?",
                self._day,
                who,
            )
            self._pots[key] = Pot(name, limit, spent=spent)
        self._pots[key].limit = limit
        return self._pots[key]


def record_spending(journal: Journal, client: str, amount: int) -> None:
    journal.add("INSERT INTO spending", (today(), client, amount))
