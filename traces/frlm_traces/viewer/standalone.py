"""The viewer as one HTML file, with a run's data inside, which needs no server and no network."""

import base64
import hashlib
import re
import zlib
from pathlib import Path

from msgspec import Raw, json

from frlm_traces.catalog import Catalog, Entry
from frlm_traces.spans import IndexedSpans, keys_around, split_key
from frlm_traces.store import Store
from frlm_traces.viewer.details import of_span
from frlm_traces.viewer.span_columns import read_columns

MAX_STEPS = 20_000
MAX_TEXTS_BYTES = 16 * 2**20
MAX_TEXT_CHARS = 10_000
_STATIC = Path(__file__).with_name("static")
_LINKS = re.compile(r'<link rel="stylesheet".*?</script>', re.DOTALL)
# What has texts of its own. The program's steps come first, then the calls that failed.
_STEPS = (
    "SELECT key, count(*) OVER () FROM spans WHERE key > ? AND key < ? "
    "AND name NOT IN ('SubQuery.Execute', 'Env.Emit') AND name NOT LIKE 'Verify.%' "
    "ORDER BY name = 'Receipt.Emit', name = 'SubQuery.Submit', error IS NULL, key LIMIT ?"
)


def page(store: Store, run: str | Entry) -> str:
    """`run` is an id, the start of one, or `last`. Raises UsageError for one that is unknown."""
    entry = Catalog(store).find(run) if isinstance(run, str) else run
    spans, total = _texts(store, entry)
    left_out = f"This file has the texts of {len(spans):,} of the run's {total:,} steps."
    packed = {
        "columns": zlib.compress(read_columns(store, entry)),
        "spans": spans,
        "notice": left_out if len(spans) < total else None,
    }
    # With no "<" in it, no text can end the element that holds it.
    data = json.encode(packed).decode().replace("<", "\\u003c")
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


def _texts(store: Store, entry: Entry) -> tuple[dict[int, Raw], int]:
    """The texts of as many steps as fit in the page, by span id, and how many steps there are."""
    rows, indexed = store.query(_STEPS, *keys_around(entry.number), MAX_STEPS), IndexedSpans(store)
    spans, size_bytes = {}, 0
    for key, _ in rows:
        span_id = split_key(key)[1]
        encoded = json.encode(of_span(indexed, entry, span_id, MAX_TEXT_CHARS))
        if (size_bytes := size_bytes + len(encoded)) > MAX_TEXTS_BYTES:
            break
        spans[span_id] = Raw(encoded)
    return spans, rows[0][1] if rows else 0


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
