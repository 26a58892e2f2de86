import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from frlm_conductor.contexts import context as contexts
from frlm_conductor.contexts import cutting
from frlm_conductor.contexts.context import Context
from frlm_conductor.contexts.cutting import cut
from frlm_conductor.contexts.gather import MAX_COPIED_BYTES, gather
from frlm_protocol.errors import UsageError
from frlm_traces.blobs import MAX_ROW_BYTES, Blobs
from tests.support.properties import steady

TEXTS = st.lists(st.sampled_from(["a", "word ", ". ", "\n", "\r\n", "é", "語", "🙂"])).map("".join)


def all_chunks(context, max_tokens):
    extents = []
    while page := context.chunks(max_tokens, extents[-1] if extents else None):
        extents += page
    return extents


def text_of(context, extent):
    return context.read(extent.document, extent.start, extent.end).decode()


@steady
@given(texts=st.lists(TEXTS, max_size=3), max_tokens=st.integers(1, 6))
@pytest.mark.slow
def test_fragments_cover_the_text_once_and_know_their_lines(
    context_of, monkeypatch, texts, max_tokens
):
    monkeypatch.setattr(contexts, "MAX_PAGE_FRAGMENTS", 3)
    monkeypatch.setattr(contexts, "_LINE_MARK_BYTES", 7)
    monkeypatch.setattr(cutting, "_BLOCK_BYTES", 5)
    context = context_of(*texts, first_line=10)
    seen = [""] * len(texts)
    for extent in all_chunks(context, max_tokens):
        assert 0 < extent.end - extent.start <= 4 * max_tokens
        assert extent.first_line == 10 + seen[extent.document].count("\n")
        seen[extent.document] += text_of(context, extent)
        assert extent.last_line == 10 + seen[extent.document][:-1].count("\n")
        assert context.locate(extent.id) == extent
    assert seen == texts


@pytest.mark.parametrize(
    "pieces",
    [
        ["one two three\n\n", "a\nb c d e f"],
        ["one two. three\n", "a b c d e f"],
        ["a\n", "a line that fits it\n"],
        ["a\none two three. ", "a b c d e f g"],
        ["one two three four ", "fiver"],
        ["語語語語語語", "語"],
    ],
)
def test_fragments_end_at_the_largest_natural_boundary(pieces):
    data = "".join(pieces).encode()
    found = cut(lambda start, end: data[start:end], 0, len(data), 1, max_bytes=20)
    assert [piece.data.decode() for piece in found] == pieces


@pytest.mark.parametrize(
    ("fragment_id", "message"),
    [
        ("seven", "'seven' is not a fragment id"),
        ("1:0-1", "no document 1"),
        ("0:0-9", "'0.txt', which has 3 bytes"),
        ("0:3-1", "3-1 is not a range"),
        ("0:0-2", "splits a character"),
    ],
)
def test_a_bad_fragment_id_is_named(context_of, fragment_id, message):
    with pytest.raises(UsageError, match=message):
        context_of("aé").locate(fragment_id)


def test_only_text_with_a_file_of_its_own_is_direct(context_of):
    text = "x" * (MAX_ROW_BYTES + 1)
    small, large = context_of("small", text).direct()
    assert small.path is None
    assert Path(large.path).read_text() == text


def test_a_large_file_is_read_in_place_until_it_changes(store, tmp_path):
    path = tmp_path / "big.log"
    path.write_text("a line\n" * 2000)
    os.truncate(path, MAX_COPIED_BYTES + 1)
    context = Context(gather([str(path)], Blobs(store)), store)
    (document,) = context.direct()
    assert (document.blob, document.path) == (None, str(path.resolve()))
    assert context.read(0, 2, 6) == b"line"

    os.utime(path, ns=(0, 0))
    for use in (
        context.direct,
        lambda: context.chunks(100),
        lambda: context.index.by_keyword("line", 1),
    ):
        with pytest.raises(UsageError, match=r"big\.log' has changed"):
            use()
    path.unlink()
    with pytest.raises(UsageError, match=r"big\.log' any more"):
        context.read(0, 0, 1)
