"""Nothing goes further than the user meant: no secret in a folder reaches a model."""

import csv
import gzip
import io
import json
import random
from pathlib import Path

import docx
import openpyxl
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

from frlm_conductor.contexts import gather as gathering
from frlm_conductor.contexts.context import Context
from frlm_conductor.contexts.gather import gather
from frlm_conductor.contexts.secrets.blanking import BLOCK_BYTES, blanked
from frlm_traces.blobs import Blobs
from frlm_traces.store import Store
from tests.support.cli import FRLM
from tests.support.credentials import credentials, github_token, plant, private_key, word
from tests.support.model_server import model_server

TOKEN = github_token(random.Random(1))
STARS = "*" * len(TOKEN)
LINE = "2024-05-01 12:00:00 INFO all is well\n"
SEND_ALL = "FINAL(len(llm_query_batched([text for text in files.values()])))"


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Writes these files in `d`, and gives the paths' context and its texts by name."""
    monkeypatch.chdir(tmp_path)
    Path("d").mkdir()

    def read(files, paths=("d",)):
        for name, data in files.items():
            Path("d", name).write_bytes(data.encode() if isinstance(data, str) else data)
        context = Context(gather(paths, Blobs(store), extracted=store.home / "extracted"), store)
        documents = enumerate(context.manifest.documents)
        return context, {d.name: context.read(i, 0, d.size_bytes).decode() for i, d in documents}

    with Store(tmp_path / "home") as store:
        yield read


def sent(server):
    return "\n".join(request.prompt for request in server.requests)


@pytest.mark.slow
def test_no_credential_file_reaches_a_model_under_any_name(machine):
    planted = plant(machine.folder / "d")
    machine.write("d/app.log", f"{LINE}2024-05-01 12:00:01 WARN retrying with {TOKEN} now\n")
    with model_server() as server:
        result = machine.json("run", machine.write("p.py", SEND_ALL), "d", "--model", server.spec())
    assert [path for path, secret in planted.items() if secret in sent(server)] == []
    assert f"retrying with {STARS} now" in sent(server)
    assert result["status"] == "complete"

    listed = machine("inspect", "d").stdout
    assert "Blanked in d/app.log: 1 secret" in listed
    assert "d/misc/copy0," in listed
    # Only the shell's history is more than a credential file, and is read with its secret blanked.
    read = [file["name"] for file in machine.json("inspect", "d")["files"]]
    history = list(credentials()).index("Bash")
    assert read == ["d/app.log", f"d/misc/copy{history}", f"d/misc/notes{history}.txt"]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "  \r\n"),
        lambda text: f"\n \n{text}\n\n",
        lambda text: text.replace(",", ";") if "url," in text or "ID," in text else text,
    ],
    ids=["spaces and CRLF", "blank lines", "semicolons"],
)
def test_a_credential_file_is_known_however_it_was_saved(read, saved):
    found = credentials()
    _, texts = read({tool: saved(each.text) for tool, each in found.items()})
    assert [tool for tool, each in found.items() if each.secret in "".join(texts.values())] == []


def test_a_copy_of_a_credential_file_is_one_too(read):
    copies = (".env~", ".env-prod", "secrets.yaml.bak", "secrets.prod.yaml", "secrets copy 2.yaml")
    files = dict.fromkeys((*copies, "credentials (1).json.old", "server.key.orig"), "a: b\n")
    files["keepass.csv"] = '"Group","Title","Username","Password","URL"\n"a","b","c","d","e"\n'
    others = ("secrets.md.bak", "hard copy.txt", ".environment.md", "secrets-of-sleep.json")
    _, texts = read(files | dict.fromkeys(others, "a: b\n"))
    assert set(texts) == {f"d/{name}" for name in others}


@pytest.mark.parametrize("paths", [("d", "d/key", "d/a.log"), ("d/key", "d/a.log", "d")])
def test_a_file_named_outright_is_read_as_it_is(read, paths):
    files = {"key": private_key(random.Random(0))[0], "a.log": f"{LINE}used {TOKEN}\n"}
    context, texts = read(files, paths)
    assert texts == {f"d/{name}": text for name, text in files.items()}
    assert (context.blanked, context.manifest.skips) == (0, ())


async def test_a_file_that_an_agent_names_is_not_one_that_the_user_named(machine):
    key, line = private_key(random.Random(0))
    machine.write("d/deploy_key", key)
    machine.write("d/app.log", f"{LINE}used {TOKEN}\n")
    with model_server() as server, (machine.folder / "mcp.err").open("w") as log:
        arguments = ["mcp", "d", "--model", server.spec()]
        command = StdioServerParameters(
            command=FRLM, args=arguments, env=machine.env, cwd=machine.folder
        )
        async with Client(stdio_client(command, errlog=log)) as client:
            asked = {"source": SEND_ALL, "paths": ["deploy_key", "app.log"]}
            result = await client.call_tool("run", asked)
    assert "likely a secret" in result.content[0].text
    assert f"used {STARS}" in sent(server)
    assert line not in sent(server)


@pytest.mark.parametrize(
    "line",
    [
        "connect postgres://app:{}@db.test/shop failed",
        "GET /v1/items?api_key={}&page=2 200",
        "login user=me password={} ok",
        '{{"level": "debug", "body": "{{\\"password\\": \\"{}\\"}}"}}',
        "> Authorization: Bearer {}",
        "    client = Client(secret='{}')",
        "\x1b[36mpassword\x1b[0m={}\x1b[0m and \x1b[2mapi_key=\x1b[0m{}",
        "Server=db;Uid=me;Pwd={};",
    ],
)
def test_a_secret_is_known_by_the_words_before_it(line):
    secret = word(random.Random(2), 19) + "7"
    text = LINE * 3 + line
    assert blanked(text.format(secret, secret).encode()).decode() == text.format(*["*" * 20] * 2)


@pytest.mark.parametrize(
    "line",
    [
        "password = getpass.getpass()",
        "connect(user=user, password=password, token=self.token)",
        "    password: str",
        "token = _XRegExp$exec2[0]; csrf_token = MASKED_TEST_SECRET2",
        "Enter your password: then press return",
        "token: ${{ secrets.GITHUB_TOKEN }}",
        "url = f'https://{user}:{password}@host'",
        "max_tokens=128000 PWD=/home/u1/app commit 3f786850e387550fdab836ed7e6dc881de23001b",
        "request_id=0b5c1f0e-8a53-4c0e-9d6a-6f1d2f3f4a5b arn:aws:x:1:secret:db-main-2024",
        "if line.startswith('-----BEGIN PRIVATE KEY-----'): wait_for('-----END PRIVATE KEY-----')",
    ],
)
def test_text_that_only_speaks_of_secrets_is_kept(line):
    text = (LINE * 3 + line + "\n").encode()
    assert blanked(text) == text


def test_every_format_is_blanked_and_tables_still_parse(read):
    key, line = private_key(random.Random(0))
    rows = [["id", "note", "n"], ["1", TOKEN, "2"], ["2", f'say "hi", {key}', "3"]]
    csv.writer(table := io.StringIO()).writerows(rows)
    records = [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]
    (letter := docx.Document()).add_paragraph(f"Use {TOKEN} and {TOKEN}.")
    letter.save(saved := io.BytesIO())
    files = {
        "t.csv": table.getvalue(),
        "t.jsonl": "".join(json.dumps(record) + "\n" for record in records),
        "t.json": json.dumps(records),
        "a.docx": saved.getvalue(),
        "a.log.1.gz": gzip.compress(f"{LINE}{key}{TOKEN}\n".encode()),
        "wide.txt": f"Use {TOKEN}, or {key}".encode("utf-16"),
    }
    for _ in ("extracted", "recalled"):
        context, texts = read(files)
        files = {}
        assert [name for name, text in texts.items() if TOKEN in text or line in text] == []
        assert (len(texts), context.blanked) == (6, 12)
    got = list(csv.reader(io.StringIO(texts["d/t.csv"])))
    assert [(row[0], len(row[1]), row[2]) for row in got] == [(a, len(b), c) for a, b, c in rows]
    for name in ("d/t.jsonl", "d/t.json"):
        assert [json.loads(each)["n"] for each in texts[name].splitlines()] == ["2", "3"]


def test_a_column_of_passwords_is_blanked_in_every_kind_of_table(read, monkeypatch):
    monkeypatch.setattr(gathering, "MAX_COPIED_BYTES", 2**17)
    rows = [
        ["note", "Password", "has_password", "API key"],
        ['a, "b"\nand c', "tiger", "yes", ""],
        ["tiger", 'é,"x";y', "no", TOKEN],
    ]
    hidden = [rows[0], [rows[1][0], "*****", "yes", ""], ["tiger", '**"*"**', "no", STARS]]

    def saved(rows, delimiter=","):
        csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
        return text.getvalue()

    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(workbook := io.BytesIO())
    filler = [["a long note " * 10, "", "no", ""]] * 2000  # enough to be read in place
    files = {
        "a.csv": saved(rows[:2]),
        "b.csv": "Accounts\n\n" + saved(rows * 2, ";"),
        "c.xlsx": workbook.getvalue(),
        "large.csv": saved([rows[0], *filler, *rows[1:]]),
    }
    context, texts = read(files)
    assert texts["d/a.csv"] == saved(hidden[:2])
    assert texts["d/b.csv"].replace('"', "") == "Accounts\n\n" + saved(hidden * 2, ";").replace(
        '"', ""
    )
    assert list(csv.reader(io.StringIO(texts["d/c.xlsx"]))) == hidden
    assert list(csv.reader(io.StringIO(texts["d/large.csv"])))[-2:] == hidden[1:]
    assert context.blanked == 1 + 6 + 3 + 3
    assert read({}, ["d/a.csv"])[1] == {"d/a.csv": files["a.csv"]}


@pytest.mark.parametrize("in_place", [False, True])
def test_a_secret_is_blanked_wherever_a_large_file_is_cut(read, monkeypatch, in_place):
    if in_place:
        monkeypatch.setattr(gathering, "MAX_COPIED_BYTES", 2**17)
    text = LINE * (3 * 2**20 // len(LINE))
    # Across the ends of the blocks in which a file is read in place, and in which it is copied.
    ends = (2**16, BLOCK_BYTES, 2**20, 2**20 + 2**16 - 2**14, 2**20 + 2**16, 2**21)
    for end in ends:
        text = f"{text[: end - 21]} {TOKEN} {text[end + 21 :]}"
    context, texts = read({"big.log": text})
    assert texts["d/big.log"] == text.replace(TOKEN, STARS)
    assert context.blanked == len(ends)
    assert context.read(0, BLOCK_BYTES + 2, BLOCK_BYTES + 9) == b"*******"
    assert context.manifest.documents[0].blank_on_read == in_place


def test_a_program_gets_no_way_round_to_a_log_that_is_read_in_place(machine):
    filler = LINE * (gathering.MAX_COPIED_BYTES // len(LINE) + 1)
    path = machine.folder / machine.write("d/big.log", "")
    path.write_text(f"{filler}WARN retrying with {TOKEN}\n")
    program = f"""
        try:
            direct = open({str(path)!r}).read(4)
        except OSError:
            direct = None
        FINAL([llm_query(grep("WARN")[0]), direct])
    """
    with model_server() as server:
        result = machine.json("run", machine.write("p.py", program), "d", "--model", server.spec())
    assert result["answer"][0] == sent(server) == f"WARN retrying with {STARS}"
    assert (result["blanked"], result["status"]) == (1, "complete")
    assert result["answer"][1] is None
