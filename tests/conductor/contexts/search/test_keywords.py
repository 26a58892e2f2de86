import subprocess
import sys

import msgspec
import pytest

from frlm_conductor.contexts.search import keywords, passages
from frlm_conductor.contexts.search.index import Index
from frlm_protocol.errors import StorageError, UsageError

LOG = "".join(f"request {number} was served without trouble\n" for number in range(5000))


def found(context, query, k=10):
    return [extent.document for extent in context.index.by_keyword(query, k)]


def test_rare_words_rank_first_and_are_stemmed(context_of):
    context = context_of("the server ran", "the server crashed", "the cat", "nothing")
    assert found(context, "Which servers are crashing?") == [1, 0]
    assert found(context, "the", k=2) == [2, 0]


def test_a_passage_knows_its_place_in_each_context(context_of):
    for first_line in (1, 500):
        context = context_of("other", LOG, first_line=first_line)
        (extent,) = context.index.by_keyword("4321", 5)
        assert extent.first_line <= first_line + 4321 <= extent.last_line
        assert context.locate(extent.id) == extent


def test_other_contexts_neither_appear_nor_sway_the_ranking(context_of):
    context = context_of("pear one", "pear two", "apple three")
    assert found(context, "apple pear") == [2, 0, 1]
    assert found(context_of(*(f"apple {number}" for number in range(50))), "pear") == []
    assert found(context, "apple pear") == [2, 0, 1]


def test_copies_of_a_text_are_each_found(context_of):
    assert found(context_of("same", "", "same"), "same") == [0, 2]


@pytest.mark.parametrize(
    "query", ['"near', "NEAR(a", "text: near*", "NOT near", "near\0\ud800", "_ ^near -"]
)
def test_a_query_is_only_text(context_of, query):
    assert found(context_of("far", "near"), query) == [1]


def test_nothing_to_find(context_of):
    assert found(context_of("text"), "?!") == found(context_of(), "text") == []


@pytest.mark.parametrize(
    ("query", "document"),
    [("首都はどこ", 0), ("长城", 1), ("서울", 2), ("cafe", 3), ("10.0.7.1", 5), ("भारत", 6)],
)
def test_words_of_many_shapes_are_found(context_of, query, document):
    context = context_of(
        *("日本の首都は東京です。", "我们去了长城。", "서울은 크다", "Le Café"),
        *("from 10.0.1.7", "from 10.0.7.1", "भारत एक देश है"),
    )
    assert found(context, query)[0] == document


def test_indexing_resumes_where_it_stopped_and_is_never_repeated(context_of, store, monkeypatch):
    monkeypatch.setattr(passages, "_COMMIT_BYTES", 100_000)
    context = context_of(LOG * 8)
    starts = []

    def read(document, start, end):
        starts.append(start)
        if len(starts) == 2:
            raise KeyboardInterrupt
        return context.read(document, start, end)

    index = Index(store.home, context.manifest.documents, read)
    with pytest.raises(KeyboardInterrupt):
        index.by_keyword("4321", 10)
    extents = index.by_keyword("4321", 10)
    assert [context.locate(extent.id) for extent in extents] == extents
    assert len(extents) == 8
    assert index.by_keyword("4321", 10) == extents
    assert len(starts) == 3
    assert starts[2] > 0


def test_processes_can_build_one_index_at_once(context_of, store):
    context = context_of(LOG * 25)
    script = (
        "import sys, msgspec, pathlib;"
        "from frlm_conductor.contexts.context import Context, Manifest, Store;"
        "manifest = msgspec.json.decode(sys.argv[2], type=Manifest);"
        "context = Context(manifest, Store(pathlib.Path(sys.argv[1])));"
        "print(len(context.index.by_keyword('4321', 99)))"
    )
    command = [sys.executable, "-c", script, store.home, msgspec.json.encode(context.manifest)]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
    assert [process.communicate()[0] for process in processes] == [b"25\n"] * 3


def test_the_index_is_disposable(context_of, store):
    context = context_of("word")
    assert found(context, "word") == [0]
    (path,) = store.home.glob("search-*.db")
    path.write_text("damaged" * 100)
    with pytest.raises(StorageError, match="delete the file"):
        context.index.by_keyword("word", 1)
    path.unlink()
    assert found(context, "word") == [0]


@pytest.mark.parametrize(
    ("query", "k"), [("a", 0), ("a", 10_001), ("a" * 16_385, 1)], ids=["none", "many", "long"]
)
def test_a_search_is_bounded(context_of, query, k):
    with pytest.raises(UsageError, match="a search"):
        context_of("a").index.by_keyword(query, k)


def test_the_words_that_only_make_a_question_are_not_looked_for(context_of):
    context = context_of("who is the one who knows", "the lamp", "WHO report")
    assert found(context, "Who mended the lamp?") == [1]
    assert found(context, "What is the WHO report?")[0] == 2
    assert found(context, "Who is?")[0] == 0


def test_common_words_reorder_what_the_rare_ones_found(context_of, monkeypatch):
    monkeypatch.setattr(keywords, "_FINDING_MATCHES", 2)
    context = context_of("rare other", "rare common", "common one", "common two")
    assert found(context, "common rare", k=2) == [1, 0]
    assert found(context, "common rare", k=4) == [1, 0, 2, 3]


def test_progress_covers_only_what_is_not_yet_indexed(context_of):
    steps = []
    for texts in (["old"], ["old", "newer"], ["newer"]):
        context_of(*texts).index.by_keyword("old", 1, lambda *step: steps.append(step))
    assert steps == [(3, 3), (5, 5)]
