import os

from frlm_protocol import sessions as wire
from frlm_protocol.contexts import Document, Source, version_of


def test_the_context_is_read_only_for_code_that_names_it(connect):
    conductor = connect({"a": "one\n", "b": "two"})
    conductor.run("# context\nrlm_query('p', context='x'), 'a' in files, list(files)")
    assert conductor.sent(wire.Read) == []
    assert conductor.value("FINAL(eval('context'))") == "==> a <==\none\n\n==> b <==\ntwo"
    assert connect({"a": "one"}).value("def f(): return context\nFINAL(f())") == "one"


def test_many_small_files_take_one_read(connect):
    texts = {f"{n}.txt": "x" * (n % 7) for n in range(3000)}
    conductor = connect(texts)
    assert conductor.value("FINAL(files)") == texts
    assert len(conductor.sent(wire.Read)) == 1


def test_a_character_and_a_line_may_span_two_reads(connect):
    conductor = connect({"big": "x" * (wire.MAX_READ_BYTES - 1) + "é!\nlast"})
    code = "FINAL([context[-7:], [hit.lines for hit in grep('é!|last')]])"
    assert conductor.value(code) == ["é!\nlast", [[1, 1], [2, 2]]]


def test_a_source_in_place_is_read_directly_until_it_changes(connect, tmp_path):
    path = tmp_path / "log"
    path.write_text("a\nb\n")
    document = Document("log", 4, path=str(path), version=version_of(path.stat()), first_line=10)
    conductor = connect(documents=(document,))
    assert conductor.value("FINAL([files['log'], grep('b')[0].lines])") == ["a\nb\n", [11, 11]]
    assert conductor.sent(wire.Read) == []
    os.utime(path, (0, 0))
    conductor.data = [b"a\nc\n"]
    assert conductor.value("FINAL(grep('b|c'))") == ["c"]


def test_fragments_know_their_place(conductor):
    assert conductor.value("FINAL([f.file for f in chunks()])") == ["a.txt", "b.txt", "c.txt"]
    assert conductor.value("FINAL([[f.text, f.id, f.lines] for f in grep('e$|é')])") == [
        ["one", "0:0-3", [1, 1]],
        ["blue", "1:0-4", [1, 1]],
        ["fish é", "1:6-13", [2, 2]],
    ]
    code = "import copy\nFINAL(load_fragment(copy.deepcopy(select_fragments('sea', 3))[0].id))"
    assert conductor.value(code) == "sea"
    assert "ValueError: no fragment 9" in conductor.run("load_fragment('9')").error


def test_a_citation_narrows_to_its_quote(conductor):
    conductor.run("first = chunks()[0]; cite(first); cite(first); cite(first, 'two fish red')")
    done = conductor.run("cite(first, 'Ten fish')")
    assert "is not in a.txt:1-3" in done.error
    assert done.sources == (
        Source("a.txt", (1, 3)),
        Source("a.txt", (2, 3), None, "two  fish\nred"),
    )
    assert "TypeError" in conductor.run("cite(3)").error
