"""The conductor's HTTP front on loopback, and a client of it."""

import http.client
import json
from contextlib import asynccontextmanager, closing, contextmanager
from functools import partial

import trio

from frlm.http.callers import Front
from frlm.http.server import bind, serve_http
from frlm.nodes.access import Access
from frlm_conductor.nodes.tokens import create_token
from frlm_protocol.tasks import background
from tests.support.league import open_league


@contextmanager
def request(port, path, token=None, body=None, headers=(), method=None):
    """A POST if there is a body, which goes as JSON if it is a dict. Gives the response."""
    headers = dict(headers) | ({"Authorization": f"Bearer {token}"} if token else {})
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers)
        with connection.getresponse() as response:
            yield response


def fetch(*arguments, **more):
    with request(*arguments, **more) as response:
        return response.status, response.read().decode()


def events(response):
    """Each server-sent event as a dict. A comment has the key ""."""
    fields = {}
    for line in response:
        if line.strip():
            name, _, value = line.decode().rstrip("\n").partition(": ")
            fields[name] = json.loads(value) if value.startswith("{") else value
        else:
            yield fields
            fields = {}


async def until(condition):
    with trio.fail_after(60):
        while not condition():
            await trio.sleep(0.01)


@asynccontextmanager
async def open_front(folder, *, confined=True):
    """A league with a `port`, a `token`, and ways to call the front without blocking it."""
    with bind("127.0.0.1:0") as listener:
        async with open_league(folder) as league, background() as nursery:
            key, registry = league.home.key(), league.conductor.registry
            access = Access(league.conductor.dial, key, key.public)
            front = Front(league.home, registry, access, confined)
            league.bodies = front.bodies
            nursery.start_soon(serve_http, listener, front)
            league.port, league.token = listener.getsockname()[1], create_token(league.store)
            league.get = partial(trio.to_thread.run_sync, fetch, league.port)

            async def call(path, body=None, token=league.token, headers=()):
                status, text = await league.get(path, token, body, headers)
                return status, json.loads(text) if text else None

            league.call = call
            yield league
