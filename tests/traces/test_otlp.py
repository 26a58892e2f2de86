import json
import socket

import pytest
import trio

from frlm_traces import otlp
from frlm_traces.journal import Journal
from frlm_traces.tracing import Trace
from tests.support.collector import collector
from tests.support.league import batch, open_league
from tests.support.model_server import model_server
from tests.support.tracing import Tracer

ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"


async def test_one_trace_spans_every_node_and_holds_no_text(tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "shop")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "team=search")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-token=abc")
    with collector() as receiver:
        monkeypatch.setenv(ENDPOINT, receiver.url)
        async with open_league(tmp_path) as league:
            await league.worker("a", lambda request: "private reply")
            await league.validator(lambda request: "private reply")
            result = await league.run("raise ValueError(llm_query('private', verify='attested'))")
    got = receiver.spans()
    stored = Tracer(tmp_path / "home").json("show")["spans"]
    sent = [[int.from_bytes(id) for id in (e.span.span_id, e.span.parent_span_id)] for e in got]
    assert sorted(sent) == [[span["id"], span["parent"] or 0] for span in stored]
    [trace_id] = {each.span.trace_id.hex() for each in got}
    assert result.run in trace_id
    services = {each.resource["service.name"]: each for each in got}
    assert set(services) == {"shop", "shop.worker.a", "shop.validator.validator"}
    attempt = services["shop.worker.a"]
    assert attempt.resource["team"] == "search"
    assert attempt.attributes["gen_ai.operation.name"] == "chat"
    assert attempt.attributes["gen_ai.usage.output_tokens"] > 0
    for path, headers, body in receiver.requests:
        assert (path, headers["x-token"], b"private" in body) == ("/v1/traces", "abc", False)


async def test_text_goes_on_request_and_a_resume_sends_nothing_twice(local, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    with collector() as receiver, model_server(lambda request: "said") as server:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"{receiver.url}/own")
        first = await local.run(batch(2), model=server.spec(), max_calls=1)
        async with local.connect() as client:
            await client.resume(first.run, max_calls=2)
    got = receiver.spans()
    assert len(got) == len({each.span.span_id for each in got})
    assert {path for path, _, _ in receiver.requests} == {"/own"}
    calls = [each.attributes for each in got if "gen_ai.operation.name" in each.attributes]
    where = [calls[0][name] for name in ("gen_ai.provider.name", "server.address", "server.port")]
    assert where == ["openai", "127.0.0.1", server.port]
    assert [
        [json.loads(call[f"gen_ai.{way}.messages"])[0]["parts"][0]["content"] for call in calls]
        for way in ("input", "output")
    ] == [["p 0", "p 1"], ["said", "said"]]


async def test_an_attempt_waits_for_its_prompt(store, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    monkeypatch.setattr(otlp, "_POLL_S", 0.01)
    figures = {"frlm.worker.name": "a", "frlm.worker.id": "1", "gen_ai.request.model": "m"}
    with collector() as receiver:
        monkeypatch.setenv(ENDPOINT, receiver.url)
        async with otlp.open_export(store) as export:
            with export.following("0123456789ab", 1, 1):
                journal = Journal(store)
                with Trace(1, journal).start("SubQuery.Submit", {}) as call:
                    call.payloads["prompt"] = b"asked"
                    call.child("SubQuery.Execute", figures).end()
                    call.child("Env.Exec", {}).end()
                    await journal.commit()
                    while not receiver.requests:
                        await trio.sleep(0.01)
                await journal.commit()
    [attempt] = [each for each in receiver.spans() if each.span.name == "SubQuery.Execute"]
    assert "asked" in attempt.attributes["gen_ai.input.messages"]


@pytest.mark.parametrize(
    ("variable", "value", "said"),
    [
        ("OTEL_SDK_DISABLED", "true", ""),
        ("OTEL_TRACES_EXPORTER", "none", ""),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "as http/protobuf, not 'grpc'"),
    ],
)
async def test_some_settings_send_nothing(store, monkeypatch, caplog, variable, value, said):
    monkeypatch.setenv(variable, value)
    with collector() as receiver:
        monkeypatch.setenv(ENDPOINT, receiver.url)
        await export_two_runs(store)
    assert not receiver.requests
    assert said in caplog.text
    assert len(caplog.records) == bool(said)


async def export_two_runs(store):
    async with otlp.open_export(store) as export:
        for number in (1, 2):
            with export.following("0123456789ab", number, 1):
                journal = Journal(store)
                Trace(number, journal).start("Run.Init", {}).end()
                await journal.commit()


@pytest.mark.parametrize("hangs", [False, True])
async def test_a_dead_collector_is_left_behind_and_reported_once(store, monkeypatch, caplog, hangs):
    monkeypatch.setattr(otlp, "EXIT_PATIENCE_S", 0.3)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "600")
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if hangs:
            port.listen()
        monkeypatch.setenv(ENDPOINT, f"http://127.0.0.1:{port.getsockname()[1]}")
        await export_two_runs(store)
        [record] = caplog.records
    assert "is not taking them" in record.getMessage()


async def test_a_live_run_loses_nothing_to_an_outage(store, monkeypatch, caplog):
    with collector(status=500) as receiver:
        monkeypatch.setenv(ENDPOINT, receiver.url)
        async with otlp.open_export(store) as export:
            with export.following("0123456789ab", 1, 1):
                journal = Journal(store)
                with Trace(1, journal).start("Run.Init", {}) as top:
                    top.child("Env.Exec", {}).end()
                    await journal.commit()
                    while not caplog.records:
                        await trio.sleep(0.01)
                    receiver.status, receiver.requests = 200, []
                await journal.commit()
    assert {each.span.name for each in receiver.spans()} == {"Run.Init", "Env.Exec"}
    assert "500" in caplog.text


@pytest.mark.slow
def test_a_burst_is_all_sent_before_the_command_exits(machine):
    with collector() as receiver, model_server(record=False) as server:
        machine.env[ENDPOINT] = receiver.url
        program = machine.write("burst.py", batch(10_000))
        machine.json("run", program, "--model", server.spec(), "--slots", 64, timeout_s=240)
    sent = sorted(int.from_bytes(each.span.span_id) for each in receiver.spans())
    assert len(sent) > 20_000
    assert sent == [span["id"] for span in machine.json("trace", "show")["spans"]]
