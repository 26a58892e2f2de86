"""A user, as a conductor describes it."""

from msgspec import Struct


class User(Struct, frozen=True):
    """Amounts are in USD, for the UTC day. A quota of None is no limit."""

    name: str
    id: str
    team: str | None
    quota: float | None
    spent: float
    team_quota: float | None
    team_spent: float | None
    shares_cache: bool
