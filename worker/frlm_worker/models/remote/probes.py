"""Questions put to a server on opening a model. None of them asks for a completion."""

from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec
import trio

from frlm_protocol.errors import ModelError
from frlm_protocol.price_list import listed_model
from frlm_worker.models.remote.faults import ErrorBody, rejected, unreachable
from frlm_worker.models.remote.http import Broken, Client, Unreachable
from frlm_worker.models.remote.proxies import is_public
from frlm_worker.models.remote.servers import Server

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


async def probe(
    client: Client, path: str, *, judges_key: bool, wait_s: float = 0
) -> dict[str, Any]:
    """The JSON object at a path, or an empty one: a server need not have the route.

    `wait_s` is extra time, for a route that may have work to do first.
    """
    try:
        with trio.fail_after(PROBE_TIMEOUT_S + wait_s):
            with await client.request(path) as response:
                body = await response.read()
        if response.status == 200:
            found = msgspec.json.decode(body)
            return found if isinstance(found, dict) else {}
    except (trio.TooSlowError, Unreachable, Broken, ValueError, RecursionError):
        return {}
    error = ErrorBody.read(body)
    # A key may be allowed completions and yet lack the scope to list models.
    if judges_key and response.status == 401 and "scope" not in error.text:
        raise ModelError(rejected(client.server, 401, response.headers, error).message)
    if response.status == 503 and "loading model" in error.text:
        raise ModelError(
            f"the model server at {client.server.name} is still loading; try again when it is ready"
        )
    return {}


class Published(NamedTuple):
    window_tokens: int | None = None
    charges_for_cache_writes: bool = False


async def look_up(name: str, server: Server) -> Published:
    """What the price list has of a hosted model. No server is asked."""
    model = await trio.to_thread.run_sync(listed_model, name, server.name)
    if model is None:
        return Published()
    prices = model.get_prices(datetime.now(UTC))
    return Published(positive(model.context_window), bool(prices.cache_write_mtok))


def positive(value: object, limit: int = MAX_WINDOW_TOKENS) -> int | None:
    return value if type(value) is int and 1 <= value <= limit else None
