"""Fragments of documents that have pages or records, or that are read in place."""

import csv
import io
import random
from itertools import accumulate

import pytest

from frlm_conductor.contexts.context import Context
from frlm_conductor.root.prompts import PromptInputs, system_prompt
from frlm_protocol.contexts import MAX_WHOLE_BYTES, Document, Manifest, Table, version_of
from frlm_protocol.errors import UsageError


@pytest.fixture
def context_over(store, tmp_path):
    def make(data, **fields):
        (path := tmp_path / "file").write_bytes(data)
        fields |= {"path": str(path), "version": version_of(path.stat())}
        return Context(Manifest((Document("file", len(data), **fields),)), store)

    return make


def test_fragments_keep_to_a_page_and_know_it(context_over):
    pages = [b"The first page.\n", b"\n", b"Rent is due monthly. " * 9, b"The walrus clause.\n"]
    starts = tuple(accumulate(map(len, pages[:-1]), initial=0))
    context = context_over(b"".join(pages), pages=starts)
    extents = context.chunks(1000)
    assert [(each.start, each.page) for each in extents] == [(0, 1), (starts[2], 3), (starts[3], 4)]
    assert context.index.by_keyword("walrus", 5) == [context.locate(extents[2].id)] == extents[2:]
    small = context.chunks(10)
    assert all(context.chunks(10, after) == small[at:] for at, after in enumerate(small, 1))


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_a_table_is_cut_between_records(context_over, delimiter):
    draw = random.Random(0)
    cells = ["plain", "", "two\nlines", 'say "hi"\n\nthen', f"a{delimiter}b", "é"]
    records = [draw.choices(cells, k=3) for _ in range(200)]
    text = io.StringIO()
    text.write(f'5" disk{delimiter}b{delimiter}c\n')  # a quote that opens nothing
    csv.writer(text, delimiter=delimiter).writerows(records)
    context = context_over(text.getvalue().encode(), table=Table(("a", "b", "c"), delimiter))
    parts = [context.read(0, each.start, each.end).decode() for each in context.chunks(40)]
    read = [row for part in parts for row in csv.reader(io.StringIO(part), delimiter=delimiter)]
    assert len(parts) > 20
    assert read[1:] == records


def test_stray_bytes_are_covered_and_can_be_located(context_over):
    data = b"fine\n\xb0C outside\n" + b"\x80" * 50 + b"\xe2\x82"
    context = context_over(data)
    extents = context.chunks(4)
    assert b"".join(context.read(0, each.start, each.end) for each in extents) == data
    assert [context.locate(each.id) for each in extents] == extents


def test_a_huge_context_is_not_indexed_and_the_root_is_told(store):
    huge = Document("huge", MAX_WHOLE_BYTES + 1, path="/nowhere")
    with pytest.raises(UsageError, match=r"too large to index.*grep\(\)"):
        Context(Manifest((huge,)), store).index.by_keyword("anything", 5)
    for is_lazy in (True, False):
        inputs = PromptInputs("?", "", (), 8192, 2000, 9, is_lazy=is_lazy)
        assert ("lazy" in system_prompt(inputs)) is is_lazy
