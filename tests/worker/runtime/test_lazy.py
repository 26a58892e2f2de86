"""Lazy text and grep, each against its naive twin, with blocks so small that all is an edge."""

import random
import re
from itertools import pairwise
from types import SimpleNamespace

import pytest

from frlm_protocol import sessions as wire
from frlm_protocol.contexts import MAX_WHOLE_BYTES, Document, Source
from frlm_worker.runtime import documents as reading
from frlm_worker.runtime import matching
from frlm_worker.runtime.lazy import LazyText
from frlm_worker.runtime.needles import Needles
from frlm_worker.runtime.sources import Sources
from frlm_worker.runtime.texts import joined
from frlm_worker.runtime.values import Fragment

PIECES = ["a", "aa", "b", "ab", "K", "\u212a", "é", "É", "語", " ", "1", "\n", "\n", "\r\n"]
PATTERNS = [
    *("", "ab", "^ab$", "a+b", "a?b", "(ab)*1", "ab|é1", "ab|", "a(b|1)a", "[ab]1", "b$", r"\d "),
    *("(?i)k", "(?i)éa", "(?i)AB", "(?i:A)b", "(?i)(?-i:K)a", "(?=.*ab)(?=.*1)", "(?!ab)a"),
    *("(?<=a)b", "(?<!a)b", "a\nb", "a{0}b", "(?x) a b", "語é", r"(a)\1", "\ud800"),
]


@pytest.fixture
def lazy(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "BLOCK_BYTES", 7)

    def make(*contents, **fields):
        listed = []
        for number, data in enumerate(contents):
            (path := tmp_path / str(number)).write_bytes(data)
            listed.append(Document(path.name, len(data), path=str(path), **fields))

        def look_up(asked):  # the conductor, which is asked for any bytes that are not UTF-8
            return SimpleNamespace(data=[contents[n][start:end] for n, start, end in asked.ranges])

        documents = reading.Documents(listed, SimpleNamespace(look_up=look_up))
        return LazyText(documents, range(len(listed)))

    return make


def random_texts(draw):
    return ["".join(draw.choices(PIECES, k=draw.randrange(60))) for _ in range(draw.randint(1, 3))]


@pytest.mark.parametrize("seed", range(30))
def test_lazy_text_agrees_with_the_bytes_of_the_str(lazy, seed):
    draw = random.Random(seed)
    texts = random_texts(draw)
    text = lazy(*map(str.encode, texts))
    data = joined([(str(number), each) for number, each in enumerate(texts)]).encode()
    assert len(text) == len(data)
    cuts = [None, *sorted(draw.choices(range(len(data) + 5), k=9)), None]
    assert "".join(text[start:end] for start, end in pairwise(cuts)) == data.decode()
    for sub in ("a", "aa", "aba", "é", "\n==> 1 <", "absent"):
        assert (sub in text) == (sub.encode() in data)
        for span in [(None, None), *(draw.choices(range(-90, 90), k=2) for _ in range(5))]:
            assert text.find(sub, *span) == data.find(sub.encode(), *span)
            assert text.count(sub, *span) == data.count(sub.encode(), *span)


@pytest.mark.parametrize("seed", range(30))
def test_grep_agrees_with_a_search_of_every_line(lazy, seed):
    texts = random_texts(random.Random(seed))
    text = lazy(*map(str.encode, texts))
    lines = [
        (str(file), number, line)
        for file, each in enumerate(texts)
        for number, line in enumerate(each.splitlines(), 1)
    ]
    for pattern in PATTERNS:
        found = text.grep(pattern)
        expected = [line for line in lines if re.search(pattern, line[2])]
        assert [(hit.file, hit.lines[0], hit) for hit in found] == expected, pattern
        for hit in found:
            file, start, end = map(int, re.split("[:-]", hit.id))
            assert texts[file].encode()[start:end].decode() == hit


@pytest.mark.parametrize("pattern", ["disk", r"\d+ (disk|net) full", "(?i)DISK", r"(?=.*disk)\w"])
def test_only_lines_with_the_required_text_are_tried(pattern):
    assert Needles(re.compile(pattern)).line_starts(b"1 fine\n2 disk full\n3 fine\n") == [7]


def test_bytes_that_are_not_utf8_are_shown_and_can_be_found(lazy):
    text = lazy(b"good\ncaf\xe9 \x80\x80\x80\x80\x80\nend")
    assert text.grep("caf\ufffd") == ["caf\ufffd " + "\ufffd" * 5]
    assert "".join(text[at] for at in range(len(text))) == text[:]


def test_grep_refuses_what_it_cannot_hold(lazy, monkeypatch):
    monkeypatch.setattr(matching, "MAX_MATCHES", 3)
    monkeypatch.setattr(matching, "MAX_LINE_BYTES", 20)
    text = lazy(b"a1\na2\na3\na4\n")
    assert text.grep("a", limit=2) == ["a1", "a2"]
    assert len(list(text.lines("a"))) == 4
    with pytest.raises(ValueError, match=r"at most 3 lines.*limit="):
        text.grep("a")
    with pytest.raises(ValueError, match="a line of over 20 bytes"):
        lazy(b"x" * 40).grep("y")


def test_matches_keep_to_their_page(lazy):
    text = lazy(b"fish\none fish two fish\nfish", pages=(0, 14, 23))
    found = [(hit, hit.page) for hit in text.grep("fish")]
    assert found == [("fish", 1), ("one fish ", 1), ("two fish", 2), ("fish", 3)]


@pytest.fixture
def huge(tmp_path):
    """A document that the fake conductor gives no fragments of. Its file is one large hole."""
    with (path := tmp_path / "huge").open("wb") as file:
        file.write(b"start\n")
        file.truncate(MAX_WHOLE_BYTES + 1)
    return Document("huge", MAX_WHOLE_BYTES + 1, path=str(path))


def test_a_lazy_context_is_never_copied(connect, huge):
    conductor = connect(documents=(huge,))
    code = "FINAL([len(c), c[:5], files['huge'].grep('st', 1), rlm_query('p', context=c)])"
    found = conductor.value("c = context\n" + code)
    assert found == [huge.size_bytes, "start", ["start"], {"asked": "p"}]
    assert conductor.sent(wire.Recurse)[0].parts is None
    assert "lazy text of 268,435,457 bytes" in conductor.run("context").output
    for code in ("str(c)", "f'{c}'", "'' + c", "list(c)", "c.split()", "c[:]", "llm_query('p', c)"):
        assert "chunks()" in conductor.run(code).error, code
    assert "too_long" in connect(documents=(huge,), may_recurse=False).run("rlm_query('p')").error


def test_lazy_chunks_are_read_on_demand_and_asked_in_waves(connect, huge):
    texts = {str(number): f"text {number}" for number in range(4)} | {"4": "fail 4"}
    conductor = connect(texts, documents=(*(Document(name, 6) for name in texts), huge))
    assert conductor.value("FINAL([chunks()[0], *chunks()[:2]])") == ["text 0", "text 0", "text 1"]
    assert {asked.after for asked in conductor.sent(wire.Chunks)} == {None}
    code = "p = chunks(); FINAL([len(p), p[-1], list(p[::-2][1:]), bool(p[9:]), list(p)])"
    assert conductor.value(code) == [5, "fail 4", ["text 2", "text 0"], False, [*texts.values()]]
    done = conductor.run(
        "from frlm_worker.runtime import answers, queries\n"
        "queries.WAVE_BYTES = 12\n"
        "got = llm_query_batched(part.text for part in p)\n"
        "print(got[:4], [answers.job_of(each) for each in got[:4]] == [None] * 4)"
    )
    assert done.output == "['TEXT 0', 'TEXT 1', 'TEXT 2', 'TEXT 3'] True\n"
    assert [batch.size for batch in conductor.sent(wire.BatchStarted)] == [2, 2, 1]
    assert [gap.what for gap in done.gaps] == ["no result for slot 4"]


def test_a_quote_is_cited_on_its_own_page():
    sources, listed = Sources(documents=None), [Document("a.pdf", 13, pages=(0, 9))]
    sources.add(Fragment("éééé\nlast", "0:0-13", "a.pdf", (1, 2), 1), "last", listed)
    assert sources.all() == (Source("a.pdf", (2, 2), 2, "last"),)
