"""The `trace` tool's reply, which is what `frlm trace show` and `why` print as JSON."""

import tempfile
from typing import Any

import trio
from msgspec import to_builtins

from frlm.client.connecting import connect
from frlm.home import Home
from frlm.mcp.tools import Trace
from frlm_protocol.errors import UsageError
from frlm_traces.analysis.findings import findings
from frlm_traces.analysis.searching import search
from frlm_traces.analysis.steps import read_steps
from frlm_traces.analysis.trails import Trails
from frlm_traces.analysis.tree import outline
from frlm_traces.catalog import Catalog, Entry
from frlm_traces.export.unpacking import unpacked
from frlm_traces.spans import Spans
from frlm_traces.store import Store

MAX_MATCHES = 20


async def read_trace(home: Home, run: str, asked: Trace) -> dict[str, Any]:
    if asked.span and asked.grep:
        raise UsageError("give only one of span and grep")
    with Store(home.path) as store:
        if Catalog(store).has(run) or not home.joined():
            return await trio.to_thread.run_sync(_read, store, Catalog(store).find(run), asked)

    def read_copy() -> dict[str, Any]:
        file.seek(0)
        with unpacked(file, f"the conductor's run {run}", home.path, "") as (store, entry):
            return _read(store, entry, asked)

    with tempfile.TemporaryFile(dir=home.path) as file:
        async with connect(home=home.path) as client:
            await client.export(run, file)
        return await trio.to_thread.run_sync(read_copy)


def _read(store: Store, entry: Entry, asked: Trace) -> dict[str, Any]:
    spans = Spans(store)
    found: dict[str, Any]
    if asked.span:
        found = {"calls": Trails(store, entry).of_span(asked.span).calls}
    elif asked.grep:
        matches = search(spans, entry.number, asked.grep, MAX_MATCHES + 1)
        found = {"matches": matches[:MAX_MATCHES], "more": len(matches) > MAX_MATCHES}
    else:
        roots = read_steps(spans, entry.number)
        found = to_builtins(Catalog(store).describe(entry)) | {
            "tree": list(outline(spans, entry.number, roots, folded=True)),
            "findings": findings(store, entry, roots),
        }
    return {"run": entry.run, **to_builtins(found)}
