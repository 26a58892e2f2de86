"""The code with which a node joins this home's conductor."""

from collections.abc import Sequence

from frlm.home import Home, Listening
from frlm_protocol.errors import UsageError
from frlm_protocol.invites import NOT_BY_RELAY, SWARM, InviteCode, Role
from frlm_protocol.links.tls import Certificate


def check_relayed(listening: Listening, role: Role) -> None:
    if role == "client":
        raise UsageError(NOT_BY_RELAY)
    if not listening.relays:
        raise UsageError("the conductor uses no relay; start it with `frlm conductor --relay URL`")


def invite_code(
    home: Home,
    listening: Listening,
    secret: bytes,
    role: Role,
    addresses: Sequence[str] = (),
    *,
    relayed: bool,
) -> InviteCode:
    key, pin = home.key(), Certificate.load(home.keys).pin
    if relayed:
        swarm = key.derive(SWARM).secret
        return InviteCode(key.public, secret, role, (), pin, listening.relays, swarm)
    return InviteCode(key.public, secret, role, tuple(addresses) or listening.addresses, pin)
