import gzip
import io
import os
import zipfile

import pytest

from frlm_conductor.contexts import gather as gathering
from frlm_conductor.contexts.gather import gather
from frlm_conductor.contexts.loading import Loader
from frlm_conductor.contexts.readers import archives
from frlm_conductor.contexts.readers.outcomes import Unreadable
from frlm_protocol.errors import UsageError
from frlm_traces.blobs import Blobs


def test_gzip_wraps_any_format_and_may_have_several_members(read):
    long = "é" * 2**20
    found = read(
        {
            "a.log.1.GZ": gzip.compress(b"o") + gzip.compress(long.encode()),
            "t.csv.gz": gzip.compress(b"a;b\n1;2\n"),
            "cut.gz": gzip.compress(b"text")[:-4],
        }
    )
    assert found.texts["a.log.1.GZ"] == "o" + long
    assert found.documents["t.csv.gz"].table.columns == ("a", "b")
    assert "damaged" in found.gaps["cut.gz"]


def test_an_archive_that_expands_too_far_is_refused(read, monkeypatch):
    monkeypatch.setattr(archives, "RATIO_FROM_BYTES", 2**20)
    filler = b"a" * 2**22
    assert "200 times its size" in read({"a.gz": gzip.compress(filler)}).gaps["a.gz"]
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as package:
        package.writestr("word/document.xml", filler)
    with pytest.raises(Unreadable, match="200 times its size"):
        archives.office_package(data.getvalue())


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_another_encoding_has_to_be_named(read, encoding):
    assert "--encoding" in read({"t.csv": "né;b\n1;2\n".encode(encoding)}).gaps["t.csv"]
    found = read(encoding=encoding, include=["*.csv"])
    assert found.documents["t.csv"].table.columns == ("né", "b")


def test_an_unknown_encoding_is_refused(read):
    with pytest.raises(UsageError, match="'hex' is not a text encoding"):
        read(encoding="hex")


def test_extraction_is_remembered_until_the_file_changes(read, monkeypatch):
    loads, load = [], Loader.load

    def counted(self, file, **options):
        loads.append(file.name)
        return load(self, file, **options)

    monkeypatch.setattr(Loader, "load", counted)
    assert read({"t.csv.gz": gzip.compress(b"a,b\n")}) == read()
    assert loads.count("t.csv.gz") == 1
    assert read({"t.csv.gz": gzip.compress(b"a,b,c\n")}).texts["t.csv.gz"] == "a,b,c\n"


def test_many_mid_sized_files_are_read_in_place(read, monkeypatch):
    files = {"a.log": "x\n" * 50_000, "b.csv": "\ufeffid,text\n" + "1,x\n" * 50_000}
    assert read(files).documents["a.log"].blob
    monkeypatch.setattr(gathering, "MAX_COPIED_TOTAL_BYTES", 200_000)
    documents = read().documents
    assert [name for name, each in documents.items() if each.path] == ["a.log", "b.csv"]
    assert documents["b.csv"].table.start == len("\ufeffid,text\n".encode())


def test_a_dash_is_standard_input(store, monkeypatch):
    out, into = os.pipe()
    os.write(into, b"piped\n")
    os.close(into)
    with os.fdopen(out) as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        (document,) = gather(["-"], Blobs(store)).documents
    assert (document.name, Blobs(store).read(document.blob)) == ("stdin", b"piped\n")
