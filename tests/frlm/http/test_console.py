"""The routes behind the console. Its pages are tried in a browser, in `tests/e2e/`."""

import csv
import io
import json
import socket
import time
import zipfile
from functools import partial

import openpyxl
import pytest
import trio

from frlm.http import uploaded, uploads
from frlm.http.routes import OPERATIONS
from frlm_conductor.nodes.tokens import create_token, identify
from frlm_conductor.people import sign_ins
from frlm_conductor.people.users import add_user
from frlm_conductor.scheduling.fleet import OWNER
from frlm_traces.receipt_totals import ReceiptTotals
from frlm_traces.receipts import each_line, pruned_lines, sums
from tests.support.http import request, until

TICKETS = "id,body\n1,It crashes\n2,=refund()\n10,Crashes again\n"


class Browser:
    """What a page of the console sends."""

    def __init__(self, front):
        self.port, self.headers = front.port, {}

    async def send(self, method, path, body=None, **headers):
        def ask():
            sent = self.headers | {name.replace("_", "-"): v for name, v in headers.items()}
            sent = {name: value for name, value in sent.items() if value is not None}
            with request(self.port, f"/v1{path}", None, body, sent, method) as response:
                data = response.read()
                is_json = response.getheader("content-type") == "application/json"
                return response.status, json.loads(data) if is_json else data, response.headers

        status, self.got, self.replied = await trio.to_thread.run_sync(ask)
        return status

    async def __call__(self, method, path, body=None):
        assert await self.send(method, path, body) < 300, self.got
        return self.got

    async def sign_in(self, secret):
        assert await self.send("POST", "/session", Authorization=f"Bearer {secret}") == 201
        cookie = self.replied["set-cookie"].partition(";")[0]
        self.headers = {"Cookie": cookie, "Frlm-Session-Key": self.got["key"]}
        return self

    async def upload(self, files):
        upload = (await self("POST", "/uploads"))["upload"]
        for name, data in files.items():
            await self("PUT", f"/uploads/{upload}/files?name={name}", data)
        return upload

    async def run(self, **body):
        run = (await self("POST", "/runs", body))["run"]
        with trio.fail_after(60):
            while not (await self("GET", f"/runs/{run}/details"))["result"]:
                await trio.sleep(0.02)
        return self.got


@pytest.fixture
async def owner(front):
    return await Browser(front).sign_in(sign_ins.create_code(front.store))


async def user(front, name):
    add_user(front.store, name)
    browser = await Browser(front).sign_in(token := create_token(front.store, user=name))
    browser.token = identify(front.store, token.encode())
    return browser


async def test_a_code_signs_in_once_and_only_for_a_while(front, monkeypatch):
    code, stranger = sign_ins.create_code(front.store), Browser(front)
    assert await stranger.send("GET", "/runs", Authorization=f"Bearer {code}") == 401
    owner = await Browser(front).sign_in(code)
    assert {"HttpOnly", "SameSite=strict"} <= {*owner.replied["set-cookie"].split("; ")}
    assert (await owner("GET", "/session"))["user"] is None
    for other in (None, "Basic eDp4"):
        assert await owner.send("POST", "/session", Authorization=other) == 401
    secret = owner.headers["Cookie"].partition("=")[2]
    monkeypatch.setattr(sign_ins, "CODE_S", -1)
    for each in (code, secret, sign_ins.create_code(front.store)):
        assert await stranger.send("POST", "/session", Authorization=f"Bearer {each}") == 401
    assert not any(secret.encode() in path.read_bytes() for path in front.home.path.glob("*.db*"))
    await owner("DELETE", "/session")
    assert await owner.send("GET", "/session") == 401


async def test_no_other_site_or_port_can_use_a_session(front, owner):
    here = f"127.0.0.1:{front.port}"
    assert await owner.send("POST", "/uploads", Origin=f"http://{here}") == 201
    for origin in ("http://127.0.0.1:1", "https://example.org", "null", "http://["):
        assert await owner.send("POST", "/uploads", Origin=origin) == 403
    assert await owner.send("GET", "/runs", Sec_Fetch_Site="same-site") == 403
    assert await owner.send("GET", "/runs", Host=f"example.org:{front.port}") == 401
    for path in ("/runs", "/users", "/runs/last/export", "/runs/last/view/index.html"):
        assert await owner.send("GET", path, Frlm_Session_Key=None) == 401


async def test_the_cookie_alone_gets_no_data_even_with_a_run_s_id(owner):
    upload = await owner.upload({"a.txt": b"a"})
    run = (await owner.run(source="emit({'a': 1}); save('a.txt', 'x')", upload=upload))["run"]
    values = {"run": run, "upload": upload, "source": 0, "file": "index.html", "kind": "runs"}
    admitted = []
    for each in (each for each in OPERATIONS if "{run}" in each.path):
        path = f"{each.path.removeprefix('/v1').format(**values)}?name=a.txt"
        if await owner.send(each.method, path, each.example, Frlm_Session_Key=None) != 401:
            admitted.append(each.name)
    assert admitted == ["getViewer"]


async def test_a_link_does_not_replace_another_user_s_session_unasked(front, owner):
    ana = await user(front, "ana")
    link = {"Authorization": f"Bearer {sign_ins.create_code(front.store, ana.token)}"}
    assert await owner.send("POST", "/session", **link) == 409
    assert "set-cookie" not in owner.replied
    assert await owner.send("POST", "/session", **link, Frlm_Session_Key=None) == 201
    await owner.sign_in(sign_ins.create_code(front.store))


async def test_a_user_has_only_its_own_and_is_out_at_once(front, owner):
    ana, bo = await user(front, "ana"), await user(front, "bo")
    upload = await ana.upload({"a.txt": b"ana's"})
    run = (await ana.run(source="emit({'a': 1}); save('a.txt', 'x')", upload=upload))["run"]
    own = (await bo.run(source="FINAL(1)"))["run"]
    for each in OPERATIONS:
        values = {"run": run, "upload": upload, "source": 0, "file": "index.html", "kind": "runs"}
        path = each.path.removeprefix("/v1")
        if each.owner_only:
            path = path.replace("{", "").replace("}", "")
            assert await bo.send(each.method, path, each.example) == 403, path
        elif "{run}" in path or "{upload}" in path:
            path = f"{path.format(**values)}?name=a.txt"
            assert await bo.send(each.method, path, each.example) == 404, path
    for name, value in {"upload": upload, "reuses": run, "learns_from": run}.items():
        assert await bo.send("POST", "/runs", {"query": "?", name: value}) == 404
    assert run not in str(await bo("POST", f"/runs/{own}/view/data/runs", {}))
    assert await bo.send("POST", f"/runs/{own}/view/data/diff", {"text": run}) == 400
    assert [each["name"] for each in (await bo("GET", "/users"))["users"]] == ["bo"]
    assert [each["run"] for each in (await bo("GET", "/runs"))["runs"]] == [own]
    assert await ana("GET", f"/runs/{run}/file?name=a.txt") == b"x"

    page = await owner("GET", "/runs?limit=1")
    assert [each["user"] for each in page["runs"]] == ["bo"]
    for query in (f"before={page['next']}", "search=ANA+program&status=complete"):
        assert [each["run"] for each in (await owner("GET", f"/runs?{query}"))["runs"]] == [run]
    for query in ("status=failed", "program=classify.py"):
        assert (await owner("GET", f"/runs?{query}"))["runs"] == []

    await owner("DELETE", f"/tokens/{bo.token}")
    await owner("DELETE", "/users/ana")
    assert [await each.send("GET", "/runs") for each in (ana, bo)] == [401, 401]
    assert not [*front.home.path.glob("uploads/*/*")]


async def test_an_upload_is_read_as_a_folder_is_and_a_source_opens_at_its_quote(front, owner):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("in.txt", "".join(f"línea {n} says {n}\n" for n in range(1, 3000)))
    files = {"d/t.csv": TICKETS.encode(), "d/.env": b"KEY=1", "z.zip": packed.getvalue()}
    upload = await owner.upload(files | {"bad.pdf": b"%PDF-1.4 cut"})
    found = await owner("GET", f"/uploads/{upload}")
    assert {each["name"]: each["rows"] for each in found["read"]} == {
        "z.zip/in.txt": None,
        "d/t.csv": 3,
    }
    assert [each["what"] for each in found["skipped"] + found["gaps"]] == ["d/.env", "bad.pdf"]
    assert str(front.home.path) not in json.dumps(found)

    await owner("DELETE", f"/uploads/{upload}/files?name=bad.pdf")
    program = "cite(grep('línea 1500 ')[0], quote='says 1500'); FINAL(len(files))"
    details = await owner.run(source=program, upload=upload)
    assert (details["status"], details["result"]["answer"]) == ("complete", 2), details
    passage = await owner("GET", f"/runs/{details['run']}/sources/0?around=40")
    assert passage["marked"] == "says 1500"
    assert passage["before"] == "línea 1499 says 1499\nlínea 1500 "
    assert passage["first_line"] == 1499
    await owner("DELETE", f"/runs/{details['run']}")
    assert await owner.send("GET", f"/uploads/{upload}") == 404


async def test_no_secret_of_an_upload_is_kept_once_it_has_been_read(front, owner):
    secret = b"Zq8vN3xT7pLw2KdR"
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("in/.env", b"KEY=" + secret)
    files = {"d/.env": b"KEY=" + secret, "z.zip": packed.getvalue(), "own/x": secret}
    files |= {"t.csv": b"name,password\nana," + secret + b"\n", ".gitignore": b"own/"}
    upload = await owner.upload(files)
    first = await owner("GET", f"/uploads/{upload}")
    kept = (path for path in front.home.path.glob("uploads/**/*") if path.is_file())
    assert [path.name for path in kept if secret in path.read_bytes()] == []

    await owner("DELETE", f"/uploads/{upload}/files?name=.gitignore")
    again = uploaded.Uploads(front.store).find(OWNER, upload).read()  # as after a restart
    assert (again.problem, again.manifest.blanked) == (None, 1)
    skipped = {each["what"] for each in first["skipped"]}
    assert {each.what for each in again.manifest.skips} == skipped
    program = "FINAL(rows()[0]['name'])"
    assert (await owner.run(source=program, upload=upload))["result"]["answer"] == "ana"
    await owner("PUT", f"/uploads/{upload}/files?name=t.csv", b"name,city\nbo,Oslo\n")
    assert (await owner.run(source=program, upload=upload))["result"]["answer"] == "bo"


async def test_an_upload_is_read_in_the_encoding_that_is_named(owner):
    upload = await owner.upload({"a.csv": "name,city\nZoë,Köln\n".encode("cp1252")})
    assert "--encoding" in (await owner("GET", f"/uploads/{upload}"))["gaps"][0]["why"]
    assert await owner.send("PATCH", f"/uploads/{upload}", {"encoding": "none"}) == 400
    await owner("PATCH", f"/uploads/{upload}", {"encoding": "cp1252"})
    result = (await owner.run(source="FINAL(rows()[0]['city'])", upload=upload))["result"]
    assert (result["status"], result["answer"]) == ("complete", "Köln")


async def test_bad_names_and_large_files_are_refused(front, owner, monkeypatch):
    upload = await owner.upload({"a": b"\0\1\2"})
    assert "no text" in (await owner("GET", f"/uploads/{upload}"))["problem"]
    assert await owner.send("POST", "/runs", {"query": "?", "upload": upload}) == 400
    for name in ("../x", "/x", "a//b", "%00", ".git/config", "a/b", "n" * 300, ""):
        assert await owner.send("PUT", f"/uploads/{upload}/files?name={name}", b"x") == 400, name

    def announce():
        lines = [f"PUT /v1/uploads/{upload}/files?name=b HTTP/1.1", f"Host: 127.0.0.1:{front.port}"]
        headers = owner.headers | {"Content-Length": uploaded.MAX_UPLOAD_BYTES}
        lines += [f"{name}: {value}" for name, value in headers.items()]
        with socket.create_connection(("127.0.0.1", front.port), 10) as link:
            link.sendall("\r\n".join([*lines, "", ""]).encode())
            return link.recv(12)

    assert await trio.to_thread.run_sync(announce) == b"HTTP/1.1 413"
    monkeypatch.setattr(uploads, "MAX_UPLOAD_BYTES", 10)
    assert await owner.send("PUT", f"/uploads/{upload}/files?name=b", iter([b"x" * 8])) == 413
    assert (await owner("PUT", f"/uploads/{upload}/files?name=b", b"x" * 7))["size_bytes"] == 10
    monkeypatch.setattr(uploaded, "KEPT_S", -1)
    uploaded.Uploads(front.store).sweep()
    assert await owner.send("GET", f"/uploads/{upload}") == 404


async def test_rows_are_sorted_corrected_downloaded_and_learnt_from(front, owner):
    worker = await front.worker("a", lambda _request: "bug")
    options = {"labels": ["bug", "billing"], "column": "body"}
    asked = {"query": "About?", "program": "classify", "options": options}
    upload = await owner.upload({"t.csv": TICKETS.encode()})
    assert (await owner("POST", "/estimates", asked | {"upload": upload}))["calls"] == 3
    assert not worker.jobs
    run = (await owner.run(**asked, upload=upload))["run"]
    correct = partial(owner.send, "PUT", f"/runs/{run}/corrections")
    assert await correct({"row": 1, "column": "label", "value": "billing"}) == 204
    for row, column, value in ((1, "body", "bug"), (3, "label", "bug"), (1, "label", "new")):
        assert await correct({"row": row, "column": column, "value": value}) == 400

    async def ids(query):
        page = await owner("GET", f"/runs/{run}/table?{query}")
        return [row["cells"]["id"] for row in page["rows"]]

    assert await ids("sort=id&descending=true") == ["10", "2", "1"]
    assert await ids("search=CRASH&offset=1") == ["10"]
    assert await ids("label=billing") == ["2"]
    assert owner.got["counts"] == {"bug": 2, "billing": 1}
    assert owner.got["rows"][0]["was"] == {"label": "bug"}
    text = (await owner("GET", f"/runs/{run}/table.csv")).decode("utf-8-sig")
    assert [*csv.reader(io.StringIO(text))][2][:4] == ["2", "'=refund()", "billing", "corrected"]
    sheet = openpyxl.load_workbook(io.BytesIO(await owner("GET", f"/runs/{run}/table.xlsx"))).active
    assert (sheet["B3"].data_type, sheet["C3"].value) == ("s", "billing")

    await owner("DELETE", f"/uploads/{upload}")
    again = (await owner.run(**asked, reuses=run, learns_from=run))["run"]
    spec = front.conductor.registry.catalog.spec(again)
    assert spec.arguments.examples == (("=refund()", "billing"),)
    assert (await owner("GET", f"/runs/{again}/table"))["counts"] == {"bug": 2, "billing": 1}
    await owner("DELETE", f"/runs/{again}")
    await owner("DELETE", f"/runs/{run}")
    assert not front.store.query("SELECT * FROM corrections")


async def test_a_cancelled_run_is_resumed_and_machines_are_drained_and_revoked(front, owner, held):
    worker = await front.worker("a", held)
    run = (await owner("POST", "/runs", {"source": "FINAL(llm_query('x'))"}))["run"]
    await until(lambda: worker.jobs)
    (machine,) = (await owner("GET", "/machines"))["machines"]
    assert (machine["state"], machine["running"]) == ("busy", 1)
    assert await owner.send("POST", f"/runs/{run}/resume", {}) == 409
    await owner("POST", f"/runs/{run}/cancel")
    held.release.set()
    await owner("POST", f"/runs/{run}/resume", {})
    assert (await front.client.attach(run)).status == "complete"
    for method, state in (("PUT", "drained"), ("DELETE", "idle")):
        await owner(method, f"/machines/{machine['id']}/drain")
        assert (await owner("GET", "/machines"))["machines"][0]["state"] == state
    await owner("DELETE", f"/invites/{machine['operator']}")
    await until(lambda: machine["id"] not in front.fleet.workers)
    assert not (await owner("GET", "/session"))["has_model"]


async def test_running_totals_equal_the_receipts_through_new_runs_and_deletions(front, owner):
    await front.worker("a")
    front.conductor.registry.services.prices.append("job=0.25")
    totals, ana = ReceiptTotals(front.store, front.public), await user(front, "ana")

    def check(usd):
        totals.refresh()
        lines = [*pruned_lines(front.store), *each_line(front.store, front.public, None, print)]
        owed = {who: each.payable_nanos for who, each in sums(lines, "worker").items()}
        assert totals.earnings() == owed
        assert sum(nanos for *_, nanos in totals.spending()) == sum(owed.values()) == usd * 10**9

    first = await ana.run(source="FINAL(llm_query_batched(['a', 'b']))")
    check(0.5)
    second = await owner.run(source="FINAL(llm_query('c'))")
    check(0.75)
    check(0.75)
    with trio.fail_after(30):
        while not (spent := await ana("GET", "/spending?days=2"))["is_whole"]:
            pass
    assert spent["by_user"] == [{"name": "ana", "calls": 2, "cost": 0.5}]
    assert spent["by_day"][-1]["name"] <= time.strftime("%Y-%m-%d", time.gmtime())
    assert (await ana("GET", "/machines"))["machines"][0]["earned"] is None
    for each in (first, second):
        await owner("DELETE", f"/runs/{each['run']}")
    check(0.5)  # a user's bill outlasts its runs
