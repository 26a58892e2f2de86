import http.client
import json
import socket
from contextlib import asynccontextmanager, closing
from urllib.parse import urlsplit

import numpy as np
import pytest
import trio

from frlm_conductor.runs import monitor
from frlm_protocol.errors import UsageError
from frlm_protocol.tasks import background
from frlm_traces.analysis import explain
from frlm_traces.catalog import Catalog
from frlm_traces.spans import IndexedSpans, Spans
from frlm_traces.verify import verify_run
from frlm_traces.viewer import span_columns, standalone
from frlm_traces.viewer.server import serve
from tests.support.league import batch, honest, liar, open_league, truth


def unpack(data):
    offset = 4 + int.from_bytes(data[:4], "little")
    header, columns = json.loads(data[4:offset]), {}
    for name, kind in header["columns"].items():
        columns[name] = np.frombuffer(data, kind, header["rows"], offset)
        offset += columns[name].nbytes
    assert offset == len(data)
    columns["kind"] = np.array(header["kinds"])[columns["kind"]]
    return header, columns


def columns_of(store, *wanted):
    return unpack(span_columns.read_columns(store, Catalog(store).find("last"), *wanted))


@asynccontextmanager
async def viewing(store):
    """Gives a function that makes a request, by default with the token."""

    def ask(path, body, prefix, headers):
        with closing(http.client.HTTPConnection(address.netloc)) as connection:
            connection.request("POST" if body else "GET", prefix + path, body, headers)
            response = connection.getresponse()
            return response.status, response.read(), response.headers

    async def request(path, body=None, prefix=None, **headers):
        return await trio.to_thread.run_sync(ask, path, body, prefix or address.path, headers)

    async with background() as nursery:
        address = urlsplit(await nursery.start(serve, store, "last"))
        assert address.hostname == "127.0.0.1"
        yield request


async def test_data_is_only_for_the_token_and_the_right_host(tmp_path):
    async with open_league(tmp_path) as league:
        await league.worker("a")
        await league.run(batch(2))
        async with viewing(league.store) as request:
            status, _, headers = await request("")
            assert status == 200
            assert "default-src 'none'" in headers["content-security-policy"]
            status, found, _ = await request("data/search", '{"text": "P 1"}')
            (match,) = json.loads(found)["matches"]
            _, told, _ = await request("data/span", json.dumps({"span": match["span"]}))
            assert json.loads(told)["reply"] == truth("p 1")

            for prefix in ("/", "/wrong/", "/%C3%A9/"):
                assert (await request("data/columns", "{}", prefix))[0] == 403
                assert (await request("main.js", None, prefix))[0] == 403
            assert (await request("data/columns", "{}", Host="elsewhere.test"))[0] == 403
            assert (await request("../server.py"))[0] == 404
            for body in ("nonsense", '{"span": -1}', '{"span": 9999}'):
                assert (await request("data/span", body))[0] == 400

        taken = socket.create_server(("127.0.0.1", 0))
        with taken, pytest.raises(UsageError, match="give another --port"):
            await serve(league.store, "last", taken.getsockname()[1])


async def test_the_columns_agree_with_the_run_and_say_what_they_leave_out(tmp_path, monkeypatch):
    async with open_league(tmp_path) as league:
        await league.workers(honest, honest, liar)
        await league.run(batch(2, arguments="verify='redundant'"))
        result = await league.run(batch(12, arguments="verify='redundant'"), price=["job=0.01"])
        header, columns = columns_of(league.store)
        calls = columns["kind"] == "call"
        assert calls.sum() == 12
        assert (columns["flags"][calls] & header["flags"]["cached"] > 0).sum() == 2
        assert columns["cost"].sum() == pytest.approx(result.usage.cost)
        assert columns["output"].sum() == result.usage.output_tokens
        assert (columns["start"] <= columns["end"]).all()
        names = [name for name, *_ in header["workers"]]
        outvoted = columns["worker"][np.isin(columns["id"], list(map(int, header["faulted"])))]
        assert {names[number - 1] for number in outvoted} == {"c"}

        last = int(columns["id"][-1])
        assert columns_of(league.store, last - 1, [2])[1]["id"].tolist() == [2, last]
        assert columns_of(league.store, last)[0]["rows"] == 0
        assert '"notice":null' in standalone.page(league.store, "last")

        monkeypatch.setattr(span_columns, "MAX_SPANS", 5)
        monkeypatch.setattr(standalone, "MAX_STEPS", 3)
        assert not header["cut"]
        assert columns_of(league.store)[0]["cut"]
        assert "has the texts of 3 of" in standalone.page(league.store, "last")


async def test_an_exported_page_reads_a_run_once_and_tells_the_same(tmp_path, monkeypatch):
    async with open_league(tmp_path) as league:
        await league.workers(honest, honest, liar)
        for count in (2, 4):  # the second has answers from the first
            await league.run(batch(count, arguments="verify='redundant'"))
        store, entry = league.store, Catalog(league.store).find("last")
        ids = [span.id for span in Spans(store).of_run(entry.number)]
        told = [explain(Spans(store), entry.number, each) for each in ids]
        assert any(each.votes and each.cached_from for each in told)

        monkeypatch.delattr(Spans, "children")
        indexed = IndexedSpans(store)
        assert [explain(indexed, entry.number, each) for each in ids] == told
        assert '"notice":null' in standalone.page(store, entry)


async def test_open_calls_are_written_only_for_a_viewer(tmp_path, monkeypatch):
    looks, asked_for, release = [], monitor.asked_for, trio.Event()
    monkeypatch.setattr(monitor, "MARKER_S", 0.01)
    monkeypatch.setattr(monitor, "asked_for", lambda store: looks.append(1) or asked_for(store))

    async def held(request):
        await release.wait()
        return honest(request)

    async def until(condition):
        with trio.fail_after(30):
            while not condition():
                await trio.sleep(0.01)

    async with open_league(tmp_path) as league:
        node, store = await league.worker("a", held, trusted=True), league.store

        def still_open(name):
            spans = Spans(store).of_run(entry.number)
            return sum(span.name == name and span.end_ns is None for span in spans)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(league.run, batch(5))
            await until(lambda: node.jobs)
            entry = Catalog(store).find("last")
            looks.clear()
            await until(lambda: len(looks) > 1 and still_open("SubQuery.Collect"))
            assert not still_open("SubQuery.Submit")

            async with viewing(store) as request:
                await request("data/columns", "{}")
            await until(lambda: still_open("SubQuery.Submit") == 5)
            assert still_open("SubQuery.Execute")
            # As a crash would leave it, no open attempt reads as a forgery.
            problems = verify_run(store, entry, league.home.key().public).problems
            assert [problem.span for problem in problems] == [None]
            release.set()

        assert not still_open("SubQuery.Submit")
        assert verify_run(store, Catalog(store).find("last"), league.home.key().public).intact
