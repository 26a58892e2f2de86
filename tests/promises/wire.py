"""The shape of all that is sent or stored as a message, with no class's name in it.

`python -m tests.promises.wire` prints the fingerprints that `test_wire.py` pins.
"""

import hashlib
from functools import partial

import msgspec

from frlm_protocol import calls, control, handshake, sessions, work, workspaces

MESSAGES = (
    handshake.Hello,
    work.FromWorker,
    work.ToWorker,
    control.FromClient,
    control.ToClient,
    sessions.FromSandbox,
    sessions.ToSandbox,
    workspaces.Order,
    workspaces.Done,
)


def shape(hint):
    return _shape(msgspec.inspect.type_info(hint))


def _shape(info, within=()):
    """`within` are the types that hold this one, since a price holds other prices."""
    if any(info is each for each in within):
        return "itself"
    inner = partial(_shape, within=(*within, info))
    if isinstance(info, msgspec.inspect.EnumType):
        return sorted(member.value for member in info.cls)
    if isinstance(info, msgspec.inspect.UnionType):
        return sorted(map(inner, info.types), key=repr)
    if isinstance(info, msgspec.inspect.Field):
        default = info.default if isinstance(info.default, int | float | str) else None
        return info.encode_name, inner(info.type), info.required, default
    if isinstance(info, tuple):
        return [*map(inner, info)]
    if not isinstance(info, msgspec.inspect.Type):
        return info
    told = {name: value for name, value in msgspec.structs.asdict(info).items() if name != "cls"}
    return type(info).__name__, {k: inner(v) for k, v in told.items() if v is not None}


def fingerprint(messages=MESSAGES):
    return hashlib.sha256(repr([*map(shape, messages)]).encode()).hexdigest()[:12]


if __name__ == "__main__":
    print(f"version {handshake.WIRE_VERSION}")
    print(f"all messages {fingerprint()}, a request {fingerprint([calls.Request])}")
