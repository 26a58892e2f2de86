"""`complete` means that all of it was read: text in a folder is read, or is named."""

import gzip
import random
import subprocess
from pathlib import Path

import pytest

from frlm_conductor.contexts import gather as gathering
from frlm_conductor.contexts.context import Context
from frlm_conductor.contexts.gather import gather
from frlm_protocol.contexts import first_bad_byte
from frlm_traces.blobs import Blobs
from frlm_traces.store import Store
from tests.support.model_server import model_server

LINE = b"2024-05-01 12:00:00 INFO all is well\n"
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
OLE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(24)


def write(files, folder="d"):
    for name, data in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data) if isinstance(data, bytes) else path.symlink_to(data)


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Writes these files in `d`, where a string is a link's target, and reads the folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))

    def read(files, path="d", **options):
        write(files)
        context = Context(gather([path], Blobs(store), **options), store)
        documents = enumerate(context.manifest.documents)
        context.texts = {d.name: context.read(i, 0, d.size_bytes) for i, d in documents}
        context.skips = {skip.what: skip.may_hold_answer for skip in context.manifest.skips}
        context.gaps = {gap.what: gap.why for gap in context.manifest.gaps + context.late_gaps}
        return context

    with Store(tmp_path / "home") as store:
        yield read


def git(*arguments):
    subprocess.run(["git", *arguments], check=True, capture_output=True)


@pytest.mark.parametrize("source", [".gitignore", "exclude", "excludesFile", "default"])
def test_gits_ignore_rules_count_alike_and_logs_are_read_despite_them(read, source):
    git("init", "d")
    places = {".gitignore": "d/.gitignore", "exclude": "d/.git/info/exclude"}
    place = places.get(source, "config/git/ignore" if source == "default" else "mine")
    write({place: b"*.log*\n*.tmp\nlogs/\nout/\nnode_modules\n"}, ".")
    if source == "excludesFile":
        git("config", "--global", "core.excludesFile", str(Path("mine").resolve()))
    logs = ["a.log", "a.log.1", "a.log-20240501.gz", "logs/today.txt", "out/deep/build.log"]
    others = ["a.tmp", "a.log.js", "out/a.txt", "out/b.txt", "node_modules/a/b.log"]
    files = {f"s/{name}": gzip.compress(LINE) if ".gz" in name else LINE for name in logs + others}
    found = read(files, "d/s")
    assert found.texts == {f"d/s/{name}": LINE for name in logs}
    assert found.skips == {
        **dict.fromkeys(["d/s/a.tmp", "d/s/a.log.js", "d/s/out"], True),
        "d/s/node_modules": False,
    }


def test_a_linked_work_tree_has_its_repositorys_excludes(read):
    write({"info/exclude": b"*.tmp\n", "worktrees/d/commondir": b"../..\n"}, "main/.git")
    found = read({".git": b"gitdir: ../main/.git/worktrees/d\n", "a.tmp": LINE, "a.txt": LINE})
    assert list(found.texts) == ["d/a.txt"]


def test_links_are_followed_only_inside_the_folder(read):
    write({"outside.log": LINE}, ".")
    files = {".gitignore": b"data/\n.gitignore\n", "data/1": LINE, "data/v2/b": LINE, "z.txt": LINE}
    files |= {".env": b"A=1\n", "plain.txt": ".env", "out.log": "../outside.log", "gone": "none"}
    files |= {"current": "data/1", "latest": "data/v2", "alias": "z.txt", "data/v2/up": "../.."}
    found = read(files)
    assert list(found.texts) == ["d/z.txt", "d/current", "d/latest/b"]
    assert (found.skips["d/out.log"], found.skips["d/gone"]) == (True, False)
    assert "d/plain.txt" in found.skips


def test_text_is_read_or_is_a_gap_and_the_rest_is_skipped(read):
    text = "id\tcafé\r\n1\tb\r\n"
    found = read(
        {
            "rotated.log.1": bytes(3 * 2**20) + LINE,
            "crashed": LINE + bytes(500) + LINE,
            "excel.txt": text.encode("utf-16"),
            "big-endian.tsv": ("\ufeff" + text).encode("utf-16-be"),
            "ros.msg": b"int32 x\n",
            "unmarked.dat": text.encode("utf-16-le"),
            "mail.msg": OLE,
            "download": b"%PDF-1.7\n",
            "logo.png": PNG,
            "scan.TIFF": b"II*\0",
            "a.pyc": b"\xa7\r\r\n\0\0\x01",
        }
    )
    assert found.texts == {
        "d/rotated.log.1": LINE,
        "d/crashed": LINE + bytes(500) + LINE,
        "d/excel.txt": text.encode(),
        "d/big-endian.tsv": text.encode(),
        "d/ros.msg": b"int32 x\n",
    }
    assert set(found.gaps) == {"d/unmarked.dat", "d/mail.msg", "d/download"}
    assert found.skips == {"d/logo.png": True, "d/scan.TIFF": True, "d/a.pyc": False}


def test_a_sheet_saved_as_unicode_text_is_a_table_and_other_utf16_is_not(read):
    files = {
        "sheet.txt": 'Tickets\t\r\n\t\r\nid\ttext\r\n1\t"café,\nplease"\r\n2\t\r\n3\tb\r\n',
        "long.TXT": "id\ttext\r\n" + "1\tsome words\r\n" * 9000,
        "letter.txt": "\tDear all, hello.\r\n\tAnd so, goodbye.\r\n\tYours\r\n",
        "log.txt": "2024-05-01\tup\r\n2024-05-02\tdown\r\n",
        "notes.txt": "To do\r\na\tb\r\nThen rest.\r\nc\td\r\nThat is all.\r\n",
    }
    found = read({name: text.encode("utf-16") for name, text in files.items()})
    tables = {each.name: each.table.columns for each in found.manifest.documents if each.table}
    assert tables == {"d/sheet.txt": ("id", "text"), "d/long.TXT": ("id", "text")}
    assert found.texts == {f"d/{name}": text.encode() for name, text in files.items()}
    assert not found.gaps


def test_a_byte_order_mark_counts_for_more_than_the_encoding_named(read):
    files = {name: "café".encode(name) for name in ("utf-16", "utf-8-sig", "cp1252")}
    assert set(read(files, encoding="cp1252").texts.values()) == {"café".encode()}


@pytest.mark.parametrize("lines", [2, 60_000])
@pytest.mark.parametrize(
    "limits", [(), ("MAX_COPIED_BYTES",), ("MAX_COPIED_BYTES", "MAX_WHOLE_BYTES")]
)
def test_bytes_that_do_not_decode_are_a_gap_that_names_the_line(read, monkeypatch, limits, lines):
    for limit in limits:
        monkeypatch.setattr(gathering, limit, 2**17)
    found = read({"good": LINE, "a.log": "é\n".encode() + LINE * lines + b"caf\xe9\n" + LINE})
    assert list(found.gaps) == ["d/a.log"]
    assert f"line {lines + 2};" in found.gaps["d/a.log"]
    assert "--encoding" in found.gaps["d/a.log"]


def test_a_range_is_judged_as_the_whole_text_would_be():
    rng = random.Random(0)
    parts = [*(each.encode() for each in "aé€😀"), b"\xe9", b"\x92", b"\xf0\x9f"]
    for _ in range(3000):
        data = b"".join(rng.choices(parts, [9, 9, 9, 9, 1, 1, 1], k=8))
        letters = data.decode(errors="surrogateescape")
        is_bad = [
            "\udc80" <= letter <= "\udcff"
            for letter in letters
            for _ in letter.encode(errors="surrogateescape")
        ]
        start, end = sorted(rng.sample(range(len(data) + 1), 2))
        origin = max(0, start - 3)
        expected = next((at - origin for at in range(start, end) if is_bad[at]), None)
        assert first_bad_byte(data[origin : end + 3], start - origin, end - origin) == expected


def test_a_log_too_large_to_check_at_opening_is_checked_as_a_program_reads_it(machine):
    path = machine.folder / "big.log"
    with path.open("wb") as file:
        file.write(LINE * 50_000 + b"caf\xe9 closed\n" + LINE * 50_000)
        file.truncate(gathering.MAX_WHOLE_BYTES + 1)
    program = machine.write("p.py", "FINAL(len(grep('closed', limit=1)))")
    with model_server() as server:
        result = machine.json("run", program, "big.log", "--model", server.spec(), status=3)
    (gap,) = result["gaps"]
    assert (result["status"], gap["what"]) == ("partial", "big.log")
    assert "line 50001; name its encoding" in gap["why"]


def test_a_logo_does_not_make_a_run_partial(machine):
    write({"a.txt": LINE, "logo.png": PNG}, machine.folder / "d")
    with model_server() as server:
        program = machine.write("p.py", "FINAL(list(files))")
        result = machine.json("run", program, "d", "--model", server.spec())
    assert (result["status"], result["answer"]) == ("complete", ["d/a.txt"])


def test_a_long_list_of_skips_is_cut_short_and_still_counts_them_all(read, monkeypatch):
    monkeypatch.setattr(gathering, "MAX_LISTED_SKIPS", 10)
    found = read({f"{n}.psd": PNG for n in range(40)} | {"a.txt": LINE, "z/.env": b"A=1"})
    skips = found.manifest.skips
    assert len(skips) <= 10
    assert sum(skip.count for skip in skips) == 41
    assert "d/z/.env" in found.skips
