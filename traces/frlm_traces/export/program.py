"""A run as a program: its own, or the cells that its root model wrote."""

import ast
import re
import textwrap

from frlm_traces.catalog import Catalog, Entry
from frlm_traces.cells import RecordedSession, recorded_sessions
from frlm_traces.spans import Spans, StoredSpan
from frlm_traces.store import Store

_PUT_BACK = re.compile(r"^\[`([A-Za-z_]+)` is predefined and was put back", re.MULTILINE)
_NOT_THE_END = """\
# Cell {number} gave a final value that did not end this run.
FINAL = FINAL_VAR = lambda value: exit()
{code}
from frlm.env import FINAL, FINAL_VAR"""
_EARLIER_TURN = """\
# Cell {number} answered an earlier question.
_asked, query, emit, save = query, {query!r}, lambda row: None, lambda name, data: None
{code}
query = _asked
from frlm.env import emit, save"""


def as_program(store: Store, entry: Entry) -> str:
    spec, spans = Catalog(store).spec(entry.run), Spans(store)
    if spec.top_program:
        return spec.top_program.listing
    parts = [
        f'"""The cells that the root model wrote in run {entry.run}."""',
        f"query = query or {spec.query!r}",
    ]
    top = recorded_sessions(spans, entry.number).get("", RecordedSession())
    for number, (cell, _) in enumerate(top.cells, 1):
        texts = {name: spans.payload(cell, name).decode() for name in cell.payloads}
        goes_on = "final" in texts and number < len(top.cells)
        code = _cell(number, texts["code"].strip("\n"), cell, texts.get("error", ""), goes_on)
        if goes_on:
            code = _NOT_THE_END.format(number=number, code=code)
        if "query" in texts:
            code = _EARLIER_TURN.format(number=number, query=texts["query"], code=code)
        parts.append(code)
        # The runtime does this between cells, and a program is a single cell.
        if names := _PUT_BACK.findall(texts.get("output", "")):
            parts.append(f"from frlm.env import {', '.join(names)}")
    return "\n\n".join(parts) + "\n"


def _cell(number: int, code: str, span: StoredSpan, error: str, goes_on: bool) -> str:
    tree = _tree(code)
    if tree is None or "clock" not in span.payloads or "CellTimeout" in error:
        lines = "".join(f"\n# {line}" for line in code.replace("\0", "").splitlines())
        return f"# Cell {number} did not compile, or did not end by itself.{lines}"
    if not (error or goes_on):
        return f"# Cell {number}\n{code}"
    body = textwrap.indent(code, "    ")
    # Indenting would change a string that runs over several lines.
    if _tree(f"if 1:\n{body}", inner=True) != tree:
        body = f"    exec({code!r})"
    handler = "except (Exception, SystemExit):\n    pass"
    heading = f"# Cell {number} failed, and the root model went on.\n" if error else ""
    return f"{heading}try:\n{body}\n{handler}"


def _tree(code: str, *, inner: bool = False) -> list[str] | None:
    try:
        compile(code, "<cell>", "exec", dont_inherit=True)
        body = ast.parse(code).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    if inner and isinstance(body[0], ast.If):
        body = body[0].body
    return list(map(ast.dump, body))
