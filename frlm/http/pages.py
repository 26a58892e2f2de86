"""The console's files, and the viewer's for one run. They hold no data, and load no other host."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from frlm.http.callers import Caller
from frlm_traces.viewer.server import STATIC as VIEWER
from frlm_traces.viewer.server import data_routes

CONSOLE = Path(__file__).parents[1] / "console"
MEDIA_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' data:; frame-src 'self'; base-uri 'none'; form-action 'none'; "
    "require-trusted-types-for 'script'; frame-ancestors "
)


class ViewerQuery(Struct):
    """Each kind of data reads its own fields. The viewer's page is the only client of these."""

    span: Annotated[int, Meta(ge=0)] = 0
    text: str = ""


async def console(request: Request) -> Response:
    return _file(CONSOLE, request.path_params.get("file", "index.html"), "'none'")


async def shared_with_viewer(request: Request) -> Response:
    return _file(VIEWER, request.path_params["file"], "'none'")


async def viewer(request: Request, caller: Caller) -> Response:
    caller.entry(request.path_params["run"])
    return _file(VIEWER, request.path_params["file"], "'self'")


async def viewer_data(request: Request, caller: Caller) -> Response:
    entry, client = caller.entry(request.path_params["run"]), caller.only_user
    routes = data_routes(caller.store, entry.run, caller.front.columns, client)
    if not (endpoint := routes.get(request.path_params["kind"])):
        raise HTTPException(404)
    return await endpoint(request)


def _file(folder: Path, name: str, ancestors: str) -> Response:
    path = next((each for each in folder.iterdir() if each.name == name), None)
    if path is None or path.suffix not in MEDIA_TYPES:
        raise HTTPException(404)
    headers = {"Content-Security-Policy": _POLICY + ancestors}
    return Response(path.read_bytes(), 200, headers, MEDIA_TYPES[path.suffix])
