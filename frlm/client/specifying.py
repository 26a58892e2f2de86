"""Turns a caller's paths and keywords into the spec of a run, refusing what cannot be used."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import trio
from msgspec.structs import replace

from frlm import settings
from frlm.client.arguments import (
    program_for,
    take_arguments,
    take_texts,
    with_columns,
    with_escalation,
)
from frlm.client.events import Event, OnEvent
from frlm.client.examples import with_examples
from frlm.client.inputs import PathLike, built_in, is_built_in, read_context, upload
from frlm.client.lookups import is_lookup
from frlm.client.orders import Where, open_line
from frlm.client.routing import program_that_answers, schema_named_in
from frlm.home import Home
from frlm.nodes.access import Access
from frlm_conductor.contexts.context import Context
from frlm_conductor.scheduling.fleet import OWNER
from frlm_protocol.contexts import Manifest
from frlm_protocol.errors import PeerError, UsageError
from frlm_protocol.runs import Options, Program, RunSpec
from frlm_protocol.tasks import background
from frlm_traces.staging import Staging
from frlm_traces.store import Store
from frlm_worker.models.specs import EMBEDDED, parse_spec

MAX_QUERY_BYTES = 8 * 2**20


def resolve_options(home: Home, given: Mapping[str, object]) -> Options:
    options = settings.resolve(home, given)
    for each in (*options.model, *filter(None, [options.root])):
        parse_spec(each)
    options.policy()
    return options


class Specifier:
    def __init__(self, home: Home, store: Store, access: Access, where: Where) -> None:
        self._home = home
        self._store = store
        self._access = access
        self._where = where

    @asynccontextmanager
    async def specify(
        self,
        run: str,
        query: str,
        program: Program | None,
        paths: Sequence[PathLike],
        given: dict[str, Any],
        on_event: OnEvent,
        screen: Callable[[Manifest], Manifest] = lambda manifest: manifest,
        *,
        may_skip_pictures: bool = False,
    ) -> AsyncIterator[RunSpec]:
        """Reads the context too, and uploads it to a conductor that is elsewhere.

        The text is only staged: unless `run` starts within the block, no machine keeps it.
        `screen` may narrow or refuse the context before any of it is sent. With
        `may_skip_pictures`, a lookup leaves out the loose pictures that OCR has yet to read.
        """
        async with background() as nursery:
            with Staging(self._store, OWNER, run) as staging:
                spec = await self._read(
                    staging, query, program, paths, given, on_event, screen, may_skip_pictures
                )
                if self._where is not Where.ELSEWHERE:
                    yield spec
                    return
                context = Context(replace(spec.manifest, documents=spec.manifest.stored()), staging)
                uploaded = await nursery.start(self._upload, run, context, on_event)
            documents = uploaded.documents[: len(spec.manifest.documents)]
            yield replace(spec, manifest=replace(uploaded, documents=documents))

    async def _upload(
        self, run: str, context: Context, on_event: OnEvent, task_status: trio.TaskStatus[Manifest]
    ) -> None:
        """Then holds the link open, since the conductor drops a staged upload when it closes."""
        manifest = None
        try:
            async with open_line(self._access) as line:
                task_status.started(manifest := await upload(line, run, context, on_event))
                await trio.sleep_forever()
        except PeerError:
            if manifest is None:
                raise

    async def _read(
        self,
        staging: Staging,
        query: str,
        program: Program | None,
        paths: Sequence[PathLike],
        given: dict[str, Any],
        on_event: OnEvent,
        screen: Callable[[Manifest], Manifest],
        may_skip_pictures: bool,
    ) -> RunSpec:
        text, encoding = given.pop("text", None), given.pop("encoding", None)
        named = isinstance(text, Mapping) and all(
            isinstance(s, str) for s in (*text, *text.values())
        )
        if not (named or isinstance(text, str | None)):
            raise UsageError(f"text= takes a str or a dict of them, not {type(text).__name__}")
        include, exclude = take_texts(given, "include"), take_texts(given, "exclude")
        # Examples are read once the input's columns are known. Until then, this stands for them.
        if (examples := given.get("examples")) is not None:
            given["examples"] = [("", "")]
        workspace = given.pop("workspace", None)
        arguments = take_arguments(given)
        options = resolve_options(self._home, given)
        if program == built_in("fields") and not arguments.schema:
            arguments = replace(arguments, schema=schema_named_in(query, for_fields=True))
        program = program_for(arguments, program, has_root=bool(options.root))
        query = query.encode(errors="replace").decode()
        if len(query.encode()) > MAX_QUERY_BYTES:
            raise UsageError(f"a question is at most {MAX_QUERY_BYTES:,} bytes; put text in a file")
        token, is_over = trio.lowlevel.current_trio_token(), False

        def tell(event: Event) -> None:
            if is_over:  # the caller has left, so OCR need not go on
                raise UsageError("reading was stopped")
            trio.from_thread.run_sync(on_event, event, trio_token=token)

        read = partial(
            read_context,
            self._store.home,
            staging.blobs,
            paths,
            text,
            include,
            exclude,
            encoding,
            tell,
            pictures=not (may_skip_pictures and is_lookup(query, program, options)),
            may_show=not is_built_in(program) if program else bool(options.root),
        )
        try:
            manifest = await trio.to_thread.run_sync(lambda: screen(read()), abandon_on_cancel=True)
        finally:
            is_over = True
        if workspace is not None:
            from frlm.client.snapshots import take_snapshot

            snapshot = await trio.to_thread.run_sync(take_snapshot, workspace, staging.blobs)
            manifest = replace(manifest, workspace=snapshot)
        arguments = with_columns(arguments, manifest)
        if examples is not None:
            arguments = await trio.to_thread.run_sync(
                with_examples, arguments, examples, manifest, staging, encoding
            )
        if self._where is Where.THIS_PROCESS and not (options.model or options.root):
            options = replace(options, model=(EMBEDDED,))
        arguments, options = with_escalation(arguments, options)
        # With a program, only its child runs ask bare questions, and those are others.
        is_bare = manifest.documents and not (program or arguments.schema)
        rootless = program_that_answers(query, manifest) if is_bare else built_in("qa")
        return RunSpec(query, manifest, options, program, rootless, arguments)
