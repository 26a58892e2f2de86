"""Archives and mail, which are read as folders."""

import gzip
import io
import mailbox
import tarfile
import zipfile
from email.message import EmailMessage
from pathlib import Path

import pytest

from frlm_conductor.contexts.gather import gather
from frlm_conductor.contexts.readers import archives
from frlm_traces.blobs import Blobs

TOKEN = "ghp_" + "Zq8Lw3Rt6Yp1Kd9Xv4Bn7Ms2Hc5Jf0Ga3Ue6"
LEAKY = f"The deploy failed.\nIt used {TOKEN} again.\n"


def as_bytes(data):
    return data.encode() if isinstance(data, str) else data


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def tarred(files, packing=""):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode=f"w:{packing}") as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(as_bytes(content))
            archive.addfile(info, io.BytesIO(as_bytes(content)))
    return data.getvalue()


def message(body="Hello", **attachments):
    mail = EmailMessage()
    mail["From"], mail["Subject"] = "Zoë <zoe@example.com>", "Café rent"
    mail.set_content(body, cte="base64")
    for name, data in attachments.items():
        mail.add_attachment(as_bytes(data), "application", "octet-stream", filename=name)
    return mail


PACKERS = {
    "a.zip": zipped,
    "a.tar": tarred,
    **{
        f"a.tar.{kind}": lambda files, kind=kind: tarred(files, kind)
        for kind in ("gz", "bz2", "xz")
    },
}
PROJECT = {
    "p/notes.txt": LEAKY,
    "p/t.csv": "a;b\n1;2\n",
    "p/old.log.gz": gzip.compress(b"started\n"),
    "p/.env": "A=1",
    "p/.aws/config": "x",
    "p/deploy_key": TOKEN,
    "p/.git/config": "x",
    "p/local.py": "x",
    "p/build/out.txt": "x",
    "p/build/run.log": "built\n",
    "p/home/journal.lock": "",
    "p/home/conductor.json": "{}",
    "p/.gitignore": "local.py\nbuild/\n",
}


@pytest.mark.parametrize("name", PACKERS)
def test_an_archive_gives_what_its_folder_gives(read, store, name):
    for path, content in PROJECT.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(as_bytes(content))
    found = read({name: PACKERS[name](PROJECT)})
    inside, outside = (
        {
            key.removeprefix(start): text
            for key, text in found.texts.items()
            if key.startswith(start)
        }
        for start in (f"{name}/p/", "p/")
    )
    assert inside == outside
    assert set(inside) == {"notes.txt", "t.csv", "old.log.gz", "build/run.log", ".gitignore"}
    assert TOKEN not in inside["notes.txt"]
    assert found.rows(f"{name}/p/t.csv") == [{"a": "1", "b": "2"}]
    named = gather([name], Blobs(store))
    assert (len(named.documents), named.blanked, named.gaps) == (5, 1, ())


def test_filters_reach_into_an_archive(read, store):
    read({"a.zip": zipped({"x.csv": "a\n", "in/y.txt": "b", "z.zip": zipped({"w.csv": "c\n"})})})

    def names(**filters):
        found = set(read(**filters).texts) - {"good.txt"}
        assert found == {each.name for each in gather(["a.zip"], Blobs(store), **filters).documents}
        return {name.removeprefix("a.zip/") for name in found}

    assert names(include=["*.csv"]) == names(exclude=["in/"]) == {"x.csv", "z.zip/w.csv"}
    assert names(include=["a.zip"], exclude=["z.zip"]) == {"x.csv", "in/y.txt"}


def test_odd_names_stay_names(read):
    with tarfile.open("a.tar", "w") as archive:
        for name in ("../../up.txt", "/up.txt", "a\x1b[2J.txt"):
            archive.addfile(tarfile.TarInfo(name))
        link = tarfile.TarInfo("link.txt")
        link.type, link.linkname = tarfile.SYMTYPE, str(Path("good.txt").resolve())
        archive.addfile(link)
    found = read()
    assert set(found.texts) == {"good.txt", "a.tar/up.txt", "a.tar/(2) up.txt", "a.tar/a?[2J.txt"}
    assert found.skips == {"a.tar/link.txt": "not a regular file"}


def test_damage_costs_only_what_it_touches(read):
    files = {"one.txt": "first " * 50, "two.txt": "second " * 50}
    bad = bytearray(zipped(files))
    bad[40] ^= 0xFF
    locked = bytearray(zipped(files))
    locked[locked.index(b"PK\1\2") + 8] |= 1
    found = read(
        {
            "bad.zip": bad,
            "locked.zip": locked,
            "cut.zip": zipped(files)[:60],
            "cut.tar": tarred(files)[:1100],
            "cut.tgz": tarred(files, "gz")[:-6],
        }
    )
    assert {"bad.zip/two.txt", "locked.zip/two.txt", "cut.tar/one.txt"} < set(found.texts)
    assert set(found.gaps) == {
        "bad.zip/one.txt",
        "locked.zip/one.txt",
        "cut.zip",
        "cut.tar",
        "cut.tgz",
    }
    assert "encrypted" in found.gaps["locked.zip/one.txt"]


def test_the_limits_hold_through_every_layer(read, monkeypatch):
    monkeypatch.setattr(archives, "RATIO_FROM_BYTES", 2**20)
    monkeypatch.setattr(archives, "MAX_MEMBERS", 30)
    filler = b"a" * (2**20 - 9000)
    deep = zipped({"a.txt": "x"})
    for _ in range(8):
        deep = zipped({"a.zip": deep})
    found = read(
        {
            "flat.tgz": tarred({"a.txt": filler, "b.txt": filler}, "gz"),
            "layers.zip": zipped({f"{n}.gz": gzip.compress(filler) for n in range(9)}),
            "many.zip": zipped({f"{n}.txt": "" for n in range(31)}),
            "deep.zip": deep,
        }
    )
    assert set(found.texts) == {"good.txt", "layers.zip/0.gz"}
    assert "200 times its size" in found.gaps["flat.tgz"] == found.gaps["layers.zip/1.gz"]
    assert "30 files" in found.gaps["many.zip"]
    assert "8 archives deep" in found.gaps["deep.zip" + "/a.zip" * 8]


def test_mail_has_its_headers_its_body_and_its_attachments(read):
    mail = message("Rent is €900.", **{"t.csv": "a,b\n1,2\n", ".env": "A=1", "n.txt": LEAKY})
    mail.add_attachment("Zoë", charset="iso-8859-1", filename="name.txt")
    mail.add_attachment(message("Earlier", **{"b.zip": zipped({"c.txt": "deep"})}))
    found = read({"m.eml": mail.as_bytes()})
    assert found.texts["m.eml"].startswith("From: Zoë <zoe@example.com>\nSubject: Café rent\n")
    assert found.texts["m.eml"].endswith("Attachment: message.eml\n\nRent is €900.\n")
    assert found.rows("m.eml/t.csv") == [{"a": "1", "b": "2"}]
    assert found.texts["m.eml/name.txt"] == "Zoë\n"
    assert found.texts["m.eml/message.eml/b.zip/c.txt"] == "deep"
    assert (found.skips, found.gaps) == ({"m.eml/.env": "likely a secret"}, {})
    assert TOKEN not in found.texts["m.eml/n.txt"]


def test_the_body_is_the_one_that_a_mail_program_shows(read):
    mail = message("View this in a browser")
    mail.add_alternative("<meta charset=koi8-r><p>Café</p>", subtype="html", charset="cp1252")
    assert read({"m.eml": mail.as_bytes()}).texts["m.eml"].endswith("rent\n\nCafé\n")


@pytest.mark.parametrize(
    ("rest", "why"),
    [
        (b"\ncaf\xe9", "not utf-8 text"),
        (b"Content-Transfer-Encoding: base64\n\nSGVsbG8gd", "cut short"),
        (b"Content-Type: application/pkcs7-mime\n\nxx", "encrypted"),
    ],
)
def test_a_body_that_cannot_be_read_is_a_gap(read, rest, why):
    found = read({"m.eml": b"Subject: Rent\n" + rest})
    assert (why in found.gaps["m.eml"], found.texts["m.eml"][:13]) == (True, "Subject: Rent")


@pytest.mark.parametrize("name", ["box.mbox", "Inbox"])
def test_a_mailbox_is_a_folder_of_messages(read, name):
    box = mailbox.mbox(name)
    box.add("Subject: One\n\nHello.\nFrom here on, pay monthly.\n")
    box.add(message(LEAKY, **{"a.txt": "attached"}))
    box.close()
    found = read({"1700000000.M1P2.host:2,S": message("Filed").as_bytes()})
    assert found.texts[f"{name}/1.eml"] == "Subject: One\n\nHello.\nFrom here on, pay monthly.\n"
    assert "The deploy failed.\nIt used ****" in found.texts[f"{name}/2.eml"]
    assert found.texts[f"{name}/2.eml/a.txt"] == "attached"
    assert found.texts["1700000000.M1P2.host:2,S"].endswith("\nFiled\n")
