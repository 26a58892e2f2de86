"""The viewer as one HTML file, with a run's data inside, which needs no server and no network."""

import base64
import hashlib
import re
import zlib
from pathlib import Path

from msgspec import Raw, json

from frlm_traces.analysis import explain
from frlm_traces.analysis.searching import TEXTS, is_searched
from frlm_traces.catalog import Catalog, Entry
from frlm_traces.spans import IndexedSpans, keys_around
from frlm_traces.store import Store
from frlm_traces.viewer.span_columns import read_columns

MAX_STEPS = 20_000
MAX_TEXTS_BYTES = 48 * 2**20  # before they are compressed
_STATIC = Path(__file__).with_name("static")
_LINKS = re.compile(r'<link rel="stylesheet".*?</script>', re.DOTALL)
# What has texts of its own. The program's steps come first, then the calls that failed.
_STEPS = (
    "SELECT key, count(*) OVER () FROM spans WHERE key > ? AND key < ? "
    "AND name NOT IN ('SubQuery.Execute', 'Env.Emit') AND name NOT LIKE 'Verify.%' "
    "ORDER BY name = 'Receipt.Emit', name IN ('SubQuery.Submit', 'SubQuery.Ahead'), "
    "error IS NULL, key LIMIT ?"
)


def page(store: Store, run: str | Entry) -> str:
    """`run` is an id, the start of one, or `last`. Raises UsageError for one that is unknown."""
    entry = Catalog(store).find(run) if isinstance(run, str) else run
    spans, searched, total = _texts(store, entry)
    left_out = (
        f"This file has the texts of {len(spans):,} of the run's {total:,} steps, "
        "and a search finds nothing in the rest."
    )
    texts = json.encode({"spans": spans, "searched": sorted(searched), "names": TEXTS})
    packed = {
        "columns": zlib.compress(read_columns(store, entry)),
        "texts": zlib.compress(texts),
        "notice": left_out if len(spans) < total else None,
    }
    data = json.encode(packed).decode()  # a run's own text is all in base64, so it ends no element
    style, imports, start = _read("viewer.css"), _import_map(), 'import "viewer/main.js";'
    head = (
        '<meta http-equiv="content-security-policy" content="'
        f"default-src 'none'; script-src data: {_allowed(imports)} {_allowed(start)}; "
        f"style-src {_allowed(style)}; img-src data:; base-uri 'none'; form-action 'none'\">\n"
        f"<style>{style}</style>\n"
        f'<script type="application/json" id="packed">{data}</script>\n'
        f'<script type="importmap">{imports}</script>\n'
        f'<script type="module">{start}</script>'
    )
    return _LINKS.sub(lambda _: head, _read("index.html"))


def _texts(store: Store, entry: Entry) -> tuple[dict[int, Raw], list[int], int]:
    """The whole texts of the steps that fit, those that a search reads, and how many there are."""
    rows, indexed = store.query(_STEPS, *keys_around(entry.number), MAX_STEPS), IndexedSpans(store)
    spans, searched, size_bytes = {}, [], 0
    for key, _ in rows:
        span = indexed.get([key])[key]
        encoded = json.encode(explain(indexed, entry.number, span.id))
        if (size_bytes := size_bytes + len(encoded)) > MAX_TEXTS_BYTES:
            break
        spans[span.id] = Raw(encoded)
        searched += [span.id] * is_searched(span)
    return spans, searched, rows[0][1] if rows else 0


def _import_map() -> str:
    """Each module as a data: URL. Such a URL has no folder, so imports go by name instead."""
    imports = {}
    for path in sorted(_STATIC.glob("*.js")):
        source = _read(path.name).replace('from "./', 'from "viewer/')
        imports[f"viewer/{path.name}"] = f"data:text/javascript;base64,{_base64(source.encode())}"
    return json.encode({"imports": imports}).decode()


def _read(name: str) -> str:
    return (_STATIC / name).read_text(encoding="utf-8")


def _allowed(inline: str) -> str:
    return f"'sha256-{_base64(hashlib.sha256(inline.encode()).digest())}'"


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
