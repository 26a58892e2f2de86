"""`/v1/session`: a browser's sign-in, and the checks that keep other sites from using it.

A browser sends a cookie to every port of a host. So the cookie is only half of a session: the page
keeps a key, which no other port can read, and sends it in a header. A frame cannot have a header,
so the viewer's own files, which hold no data, take the cookie alone.
"""

import hashlib
import hmac
import re
from urllib.parse import urlsplit

from msgspec import Struct
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response

from frlm.http.callers import Caller, Front
from frlm.http.replies import Problem, reply, unauthorized
from frlm_conductor.nodes.tokens import SCRAPER, identify
from frlm_conductor.people import sign_ins
from frlm_conductor.people.sign_ins import Holder
from frlm_conductor.people.users import find_user
from frlm_protocol.calls import TOOL_PREFIX
from frlm_protocol.users import User

PATH = "/v1/session"
KEY_HEADER = "Frlm-Session-Key"
_FRAMED = re.compile(r"/v1/runs/[0-9a-f]{12}/view/[^/]+")


class Session(Struct):
    """`user` is null for the conductor's owner."""

    user: User | None
    has_model: bool  # some worker could answer now


class NewSession(Struct):
    """Send `key` as the header Frlm-Session-Key, with the cookie that this reply sets."""

    key: str


def admit(front: Front, request: HTTPConnection) -> Caller:
    """By a bearer token, a code that is being exchanged, or a session. It blocks."""
    store = front.store
    if (secret := _bearer(request)) is not None:
        token = identify(store, secret)
        holder = sign_ins.holder_of(store, token) if token else None
        if holder and holder.user == SCRAPER and request.scope["path"] != "/metrics":
            raise Problem(403, "metrics_only", "that token reads only /metrics")
        if (request.scope["method"], request.scope["path"]) == ("POST", PATH):
            holder = _signing_in(front, request, secret, holder)
        if not holder:
            raise unauthorized("that token is unknown or revoked; `frlm token` makes another")
        return Caller(front, secret, holder)
    if not (cookie := request.cookies.get(_cookie_name(front))):
        raise unauthorized("this needs `Authorization: Bearer TOKEN`; `frlm token` makes one")
    _check_origin(request)
    holder = sign_ins.find_session(store, cookie.encode(), request.headers.get("host", ""))
    if not (holder and (_has_key(front, request) or _FRAMED.fullmatch(request.scope["path"]))):
        raise unauthorized("this session has ended; sign in again")
    return Caller(front, cookie.encode(), holder)


def _signing_in(
    front: Front, request: HTTPConnection, secret: bytes, of_token: Holder | None
) -> Holder:
    """Who signs in, by a token or by a code, which then ends.

    Any site can open a sign-in link, so a link never replaces another user's session.
    """
    _check_origin(request)
    holder = of_token or sign_ins.find_code(front.store, secret)
    if holder and _has_key(front, request):
        cookie = request.cookies.get(_cookie_name(front), "")
        current = sign_ins.find_session(front.store, cookie.encode())
        if current and current.user != holder.user:
            message = f"this session is someone else's; to replace it, leave out {KEY_HEADER}"
            raise Problem(409, "other_user", message)
    if not (holder and (of_token or sign_ins.end(front.store, secret))):
        raise unauthorized("that link or token has been used, has expired or was revoked")
    return holder


async def start(request: Request, caller: Caller) -> Response:
    if _bearer(request) is None:  # or a session could be made to last for ever
        raise unauthorized("signing in takes a code or a token, as `Authorization: Bearer`")
    host = request.headers.get("host", "")
    secret = await caller.in_thread(sign_ins.create_session, caller.store, caller.token, host)
    response = reply(NewSession(_key(caller.front, secret)), 201)
    response.set_cookie(
        _cookie_name(caller.front),
        secret,
        max_age=sign_ins.SESSION_S,
        path="/v1",
        secure=request.headers.get("origin", "").startswith("https:"),
        httponly=True,
        samesite="strict",
    )
    return response


async def show(request: Request, caller: Caller) -> Response:
    user = None if caller.is_owner else await caller.in_thread(find_user, caller.store, caller.user)
    lanes = caller.front.registry.services.dispatcher.scheduler.fleet.lanes()
    shared = (each for each in lanes if not (each.worker.validator or each.worker.run))
    models = (each for each in shared if not each.info.name.startswith(TOOL_PREFIX))
    return reply(Session(user, any(each.present for each in models)))


async def end(request: Request, caller: Caller) -> Response:
    name = _cookie_name(caller.front)
    await caller.in_thread(sign_ins.end, caller.store, request.cookies.get(name, "").encode())
    response = Response(status_code=204)
    response.delete_cookie(name, path="/v1")
    return response


def _bearer(request: HTTPConnection) -> bytes | None:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    return given.strip().encode() if scheme.lower() == "bearer" else None


def _check_origin(request: HTTPConnection) -> None:
    """SameSite alone would let in another port of the host, or another host of the domain."""
    headers = request.headers
    origin, site = headers.get("origin"), headers.get("sec-fetch-site", "none")
    try:
        is_ours = origin is None or urlsplit(origin).netloc == headers.get("host")
    except ValueError:
        is_ours = False
    if not is_ours or site not in ("same-origin", "none"):
        message = "a session works only from the console's own page; a proxy must pass on Host"
        raise Problem(403, "wrong_origin", message)


def _cookie_name(front: Front) -> str:
    """Two conductors on one host must not share a cookie."""
    return f"frlm_{front.access.conductor[:8]}"


def _has_key(front: Front, request: HTTPConnection) -> bool:
    wanted = _key(front, request.cookies.get(_cookie_name(front), ""))
    return hmac.compare_digest(request.headers.get(KEY_HEADER, "").encode(), wanted.encode())


def _key(front: Front, cookie: str) -> str:
    message = f"frlm session key {cookie}".encode()
    return hmac.new(front.access.key.secret, message, hashlib.sha256).hexdigest()
