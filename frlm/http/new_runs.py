"""Starting, estimating and resuming a run."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import asdict
from starlette.requests import Request
from starlette.responses import Response

from frlm import settings
from frlm.http.callers import Caller, Stage
from frlm.http.options import keywords
from frlm.http.replies import Problem, invalid, reply
from frlm.http.runs import NewRun, described, program_of, texts_of
from frlm.http.tables import examples_of
from frlm.http.texts import stored_text
from frlm.http.uploaded import Upload
from frlm_protocol import control
from frlm_protocol.errors import UsageError
from frlm_protocol.options import Dollars
from frlm_protocol.runs import Program


class Resumption(Struct, forbid_unknown_fields=True):
    max_cost: Dollars | None = None


class _Request(NamedTuple):
    asked: NewRun
    program: Program | None
    options: dict[str, Any]
    stage: Stage | None
    upload: Upload | None


async def start(request: Request, caller: Caller) -> Response:
    async with _read(request, caller) as (asked, program, options, stage, upload):
        run = await caller.start(
            asked.query, program, texts_of(asked), options, follows=asked.follows, stage=stage
        )
        if upload:
            await caller.in_thread(upload.note_run, run)
    return reply(await described(caller.client, run), 202, {"Location": f"/v1/runs/{run}"})


async def estimate(request: Request, caller: Caller) -> Response:
    async with _read(request, caller) as (asked, program, options, stage, _):
        given = asked.query, program, texts_of(asked), options, asked.follows, stage
        async with caller.specify(*given) as (run, spec):
            try:
                found = await caller.give(control.DryRun(run, spec), control.Estimated)
            except UsageError as error:
                raise Problem(409, "no_estimate", str(error)) from None
    return reply(found.estimate)


async def resume(request: Request, caller: Caller) -> Response:
    run = caller.entry(request.path_params["run"]).run
    async with caller.front.bodies.read(request, Resumption) as asked:
        caller.check_limits(changes := asdict(asked))
    found = await caller.give(control.Describe(run), control.Described)
    if found.summary.status == "running":
        raise Problem(409, "run_is_live", f"run {run} is still going")
    if found.options.model or found.options.root:
        raise invalid(f"run {run} brought its own models; use `frlm resume {run}` where it began")
    options = settings.override(found.options, changes)
    await caller.detached(control.Resume(run, options, retry_failed=True))
    return reply(await described(caller.client, run), 202)


@asynccontextmanager
async def _read(request: Request, caller: Caller) -> AsyncIterator[_Request]:
    async with caller.front.bodies.read(request, NewRun) as asked:
        options, program = keywords(asked.options), await program_of(asked, caller)
        stored = [each for each in (asked.upload, asked.reuses) if each is not None]
        if stored and (stored[1:] or texts_of(asked) or asked.follows):
            raise invalid("give only one of upload, reuses, follows, and text or files", "upload")
        if asked.learns_from is not None:
            teacher = caller.entry(asked.learns_from)
            if examples := await caller.in_thread(examples_of, caller.store, teacher):
                options["examples"] = examples
        async with stored_text(caller, asked.upload, asked.reuses) as (stage, upload):
            yield _Request(asked, program, options, stage, upload)
