import os
from pathlib import Path

import pytest

from frlm_conductor.contexts import gather as gathering
from frlm_conductor.contexts.gather import from_texts, gather
from frlm_protocol.contexts import Manifest
from frlm_protocol.errors import UsageError
from frlm_protocol.sessions import Part
from frlm_traces.blobs import Blobs


@pytest.fixture
def blobs(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Blobs(store)


def write(*names, data=b"text\n"):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(data)


def names(manifest):
    return [document.name for document in manifest.documents]


def test_files_come_once_in_a_stable_order_under_the_path_given(blobs):
    write("d/b", "d/a", "d/sub/c", "z")
    assert names(gather(["z", "d/", "d/a", "d/sub"], blobs)) == ["z", "d/a", "d/b", "d/sub/c"]
    assert gather([], blobs) == Manifest()


def test_a_byte_order_mark_is_dropped_and_line_ends_are_kept(blobs):
    write("a", data="é\r\n".encode("utf-8-sig"))
    (document,) = gather(["a"], blobs).documents
    assert (blobs.read(document.blob), document.size_bytes) == ("é\r\n".encode(), 4)


def test_a_folder_leaves_out_what_is_not_the_users_text(blobs):
    write("a.txt", ".git/HEAD", ".env", ".env.local", "tls/Server.KEY", ".ssh/config", "home/id")
    write("image.png", data=b"\x89PNG\0")
    os.mkfifo("pipe")
    for link, target in {"out": "..", "loop": "loop", "alias": ".env", "here": "."}.items():
        Path(link).symlink_to(target)
    manifest = gather(["."], blobs)
    assert (names(manifest), manifest.gaps) == (["a.txt"], ())


def test_a_file_named_outright_is_read_even_if_a_folder_would_skip_it(blobs):
    write("d/a", "d/.env")
    assert names(gather(["d", "d/.env"], blobs)) == ["d/a", "d/.env"]


def test_gitignore_files_nest_and_are_inherited(blobs):
    write("r/.git/HEAD", "r/a.tmp", "r/s/b.tmp", "r/s/keep.tmp", "r/s/top", "r/top", "r/out/c.tmp")
    write("r/.gitignore", data=b"*.tmp\n/top\nout/\n.gitignore\n!\n")
    write("r/s/.gitignore", data=b"!keep.tmp\n")
    assert names(gather(["r"], blobs)) == ["r/s/keep.tmp", "r/s/top"]
    assert names(gather(["r/s"], blobs)) == ["r/s/keep.tmp", "r/s/top"]
    assert names(gather(["r/out"], blobs)) == ["r/out/c.tmp"]


def test_a_folder_under_a_gitignore_that_cannot_be_read_is_a_gap(blobs, monkeypatch):
    def refuse(*_args, **_options):
        raise PermissionError(13, "Permission denied")

    write("r/.git/HEAD", "r/.gitignore", "r/s/a.txt", "b.txt")
    monkeypatch.setattr(Path, "read_text", refuse)  # no mode keeps root out
    manifest = gather(["r/s", "b.txt"], blobs)
    assert names(manifest) == ["b.txt"]
    assert [(gap.what, ".gitignore" in gap.why) for gap in manifest.gaps] == [("r/s", True)]


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"include": ["*.md"]}, ["d/a.md", "d/old/c.md"]),
        ({"include": ["*.md"], "exclude": ["old/"]}, ["d/a.md"]),
        ({"exclude": ["d/old", "e.txt"]}, ["d/a.md", "d/b.txt"]),
        ({"include": ["old"]}, ["d/old/c.md"]),
    ],
)
def test_include_and_exclude(blobs, filters, expected):
    write("d/a.md", "d/b.txt", "d/old/c.md", "e.txt")
    assert names(gather(["d", "e.txt"], blobs, **filters)) == expected


def test_text_that_cannot_be_read_is_a_named_gap(blobs):
    write("d/good", "d/report.pdf")
    write("d/latin", data="café".encode("latin-1"))
    write("d/wide", data="café".encode("utf-16-le"))
    write("binary", data=b"\0")
    os.mkfifo("pipe")
    manifest = gather(["d", "binary", "pipe"], blobs)
    assert names(manifest) == ["d/good"]
    assert [gap.what for gap in manifest.gaps] == [
        *("d/latin", "d/report.pdf", "d/wide", "binary", "pipe")
    ]


@pytest.mark.parametrize(
    ("paths", "filters", "message"),
    [
        (["good", "missing"], {}, "'missing': No such file"),
        ([""], {}, "No such file"),
        (["good", "secrets"], {}, "no text to read in 'secrets' .left out: 1 likely a secret"),
        (["empty"], {}, "no text to read in 'empty'"),
        (["latin"], {}, "'latin': not UTF-8"),
        (["good"], {"include": ["*.md"]}, "1 not matched by --include"),
        (["good"], {"exclude": ["!"]}, ".gitignore syntax"),
    ],
)
def test_unusable_input_gets_one_line(blobs, paths, filters, message):
    write("good", "secrets/.env")
    write("empty", data=b"")
    write("latin", data=b"caf\xe9 ")
    with pytest.raises(UsageError, match=message) as raised:
        gather(paths, blobs, **filters)
    assert "\n" not in str(raised.value)


def test_too_many_files_are_refused(blobs, monkeypatch):
    monkeypatch.setattr(gathering, "MAX_DOCUMENTS", 2)
    write("d/a", "d/b", "d/c")
    with pytest.raises(UsageError, match="at most 2 files"):
        gather(["d"], blobs)


def test_text_with_no_utf8_form_is_refused(blobs):
    with pytest.raises(UsageError, match="'note' has a lone surrogate"):
        from_texts([Part("note", "a\ud800")], blobs)
