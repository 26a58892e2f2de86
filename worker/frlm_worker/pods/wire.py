"""What a worker asks of the agent in a pod. Each vsock connection opens with one request.

The answer is one frame of text: why the pod's sandbox is not running, or nothing if all is well.
"""

from msgspec import Struct

PORT = 52


class Ask(Struct, tag="ask"):
    """A health check."""


class Attach(Struct, tag="attach"):
    """Starts the sandbox if there is none, and makes this connection its channel.

    A snapshot cuts every connection, and each guest restored from it wakes with the same random
    state and a stale clock. So this is the first request after any snapshot, and mends all three.
    """

    entropy: bytes
    now_ns: int
