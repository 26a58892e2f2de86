"""Questions put to a server on opening a model. None of them asks for a completion."""

from typing import Any

import msgspec
import trio

from frlm_protocol.errors import ModelError
from frlm_worker.models.remote.faults import Complaint, rejected, unreachable
from frlm_worker.models.remote.http import Broken, Client, Unreachable
from frlm_worker.models.remote.proxies import is_public

PROBE_TIMEOUT_S = 2.0
MAX_WINDOW_TOKENS = 2**40


async def reach(client: Client) -> bool:
    """Connects, and tells whether the server is a hosted one. Raises ModelError."""
    server = client.server
    try:
        await client.warm_up()
    except Unreachable as cause:
        raise ModelError(unreachable(server, cause).message) from cause
    assert client.peer_address
    # A proxy hides the server's address, and a wrong guess of "free" would void the budget.
    return server.is_provider or bool(server.proxy) or is_public(client.peer_address)


async def probe(client: Client, path: str, *, judges_key: bool) -> dict[str, Any]:
    """The JSON object at a path, or an empty one: a server need not have the route."""
    try:
        with trio.fail_after(PROBE_TIMEOUT_S):
            async with client.request(path) as response:
                body = await response.read()
        if response.status == 200:
            found = msgspec.json.decode(body)
            return found if isinstance(found, dict) else {}
    except (trio.TooSlowError, Unreachable, Broken, ValueError, RecursionError):
        return {}
    complaint = Complaint.read(body)
    # A key may be allowed completions and yet lack the scope to list models.
    if judges_key and response.status == 401 and "scope" not in complaint.text:
        raise ModelError(rejected(client.server, 401, response.headers, complaint).message)
    if response.status == 503 and "loading model" in complaint.text:
        raise ModelError(
            f"the model server at {client.server.name} is still loading; try again when it is ready"
        )
    return {}


def positive(value: object, limit: int = MAX_WINDOW_TOKENS) -> int | None:
    return value if type(value) is int and 1 <= value <= limit else None
