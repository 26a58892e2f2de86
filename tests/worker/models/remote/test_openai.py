import datetime
import ipaddress
import json
import ssl
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

import pytest
import trio
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from frlm_protocol.calls import MAX_REPLY_BYTES, Kind, Reply, Request, Usage
from frlm_protocol.errors import ModelError
from frlm_protocol.tasks import background
from frlm_worker.models.backend import ModelOptions
from frlm_worker.models.remote import probes
from frlm_worker.models.specs import open_backend, parse_spec
from tests.support.model_server import Answer, echo, error, model_server

CLOSED = {
    "type": "object",
    "properties": {"n": {"type": "integer"}},
    "required": ["n"],
    "additionalProperties": False,
}


def opening(server, **options):
    return open_backend(parse_spec(server.spec()), ModelOptions(**options))


@asynccontextmanager
async def serving(script=echo, **options):
    with model_server(script, **options) as server:
        async with opening(server) as backend:
            yield server, backend


def ask(backend, prompt="four", **fields):
    return backend.complete(Request(prompt, max_tokens=9, **fields))


async def outcome_of(answer, streams=True, **fields):
    async with serving(lambda request: answer, streams=streams) as (_, backend):
        return await ask(backend, **fields)


@pytest.mark.parametrize("streams", [True, False])
@pytest.mark.parametrize(
    ("answer", "reply"),
    [
        (Answer("é😀", usage=(7, 3)), Reply("é😀", Usage(7, 3))),
        (Answer("yes", reasoning="hmmmm", usage=None), Reply("yes", Usage(1, 2, estimated=True))),
        (Answer("yes", usage=(0, 0)), Reply("yes", Usage(1, 1, estimated=True))),
        (Answer("<think>a</think>\n\nyes", usage=(1, 1)), Reply("yes", Usage(1, 1))),
        (Answer("hmm\n</think>\nyes", usage=(1, 1)), Reply("yes", Usage(1, 1))),
        (Answer("It is so.</think>Lyon", usage=(1, 1)), Reply("Lyon", Usage(1, 1))),
        (Answer("[THINK]hmm[/THINK]Lyon", usage=(1, 1)), Reply("Lyon", Usage(1, 1))),
        (Answer("<|channel>thought\nhmm<channel|>Lyon", usage=(1, 1)), Reply("Lyon", Usage(1, 1))),
        (Answer("split at `</think>`", usage=(1, 1)), Reply("split at `</think>`", Usage(1, 1))),
        (Answer("use </think> there", usage=(1, 1)), Reply("use </think> there", Usage(1, 1))),
    ],
)
async def test_replies(answer, reply, streams):
    assert await outcome_of(answer, streams) == reply


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (Answer("half", finish_reason=None), Kind.BROKEN),
        (Answer("half", drop="midway"), Kind.BROKEN),
        (Answer("half", finish_reason="abort"), Kind.BROKEN),
        (Answer("half", error={"message": "oops"}), Kind.BROKEN),
        (Answer("half", error={"message": "later", "code": 429}), Kind.BUSY),
        (Answer("half", finish_reason="length"), Kind.CUT_SHORT),
        (Answer("half", finish_reason="content_filter"), Kind.REFUSED),
        (Answer(refusal="I cannot"), Kind.REFUSED),
        (Answer(reasoning="hmm", reasoning_field="reasoning"), Kind.BROKEN),
        (Answer("<think>hmm"), Kind.BROKEN),
    ],
)
async def test_a_failed_attempt_still_costs_its_tokens(answer, kind):
    failure = await outcome_of(answer)
    assert failure.kind is kind
    assert failure.usage.input_tokens > 0
    assert failure.usage.output_tokens > 0 or answer.refusal


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (Answer(""), Kind.BROKEN),
        (Answer(drop="at once"), Kind.BROKEN),
        (Answer(body="<html>"), Kind.BROKEN),
        (Answer(body={"error": "Unexpected endpoint"}), Kind.BROKEN),
        (Answer("x" * (MAX_REPLY_BYTES + 1)), Kind.BROKEN),
        (error(400), Kind.REFUSED),
        (error(400, code="context_length_exceeded"), Kind.TOO_LONG),
        (error(400, type="exceed_context_size_error"), Kind.TOO_LONG),
        (error(400, "'max_tokens' is too large: the maximum context length is 9"), Kind.TOO_LONG),
        (error(400, "the initial prompt is greater than the context length"), Kind.TOO_LONG),
        (error(400, "max_tokens or model output limit was reached"), Kind.CUT_SHORT),
        (error(403, "Flagged", metadata={"flagged_input": "credit balance"}), Kind.REFUSED),
        (error(403, "Budget limit exceeded"), Kind.ACCOUNT),
        (error(402, headers={"retry-after": "3"}), Kind.BUSY),
        (error(402, metadata={"reason": "weight_exceeds_budget"}), Kind.REFUSED),
        (error(402), Kind.ACCOUNT),
        (error(413), Kind.TOO_LONG),
        (error(429, "Request too large for m", code="rate_limit_exceeded"), Kind.TOO_LONG),
        (error(429, type="insufficient_quota"), Kind.ACCOUNT),
        (error(429), Kind.BUSY),
        (error(503), Kind.BUSY),
        (error(401), Kind.ACCOUNT),
        (error(404), Kind.ACCOUNT),
        (Answer(status=307, headers={"location": "/v2"}), Kind.ACCOUNT),
        (error(408), Kind.BROKEN),
        (error(500, "a\n\x1b[31mb" * 999), Kind.BROKEN),
        (error(500, headers={"x-should-retry": "false"}), Kind.REFUSED),
        (error(400, headers={"x-should-retry": "true"}), Kind.BUSY),
    ],
)
async def test_failures(answer, kind):
    failure = await outcome_of(answer)
    assert failure.kind is kind
    assert "http://127.0.0.1:" in failure.message
    assert failure.message.isprintable()
    assert len(failure.message) < 600


async def test_the_wait_asked_for_is_passed_on():
    assert (await outcome_of(error(429, headers={"retry-after": "2"}))).retry_after_s == 2


@pytest.mark.parametrize(
    ("text", "kind"), [("\n", Kind.BROKEN), ("{" + " " * 99, Kind.BROKEN), ('{"n', Kind.CUT_SHORT)]
)
async def test_the_cap_under_a_schema(text, kind):
    assert (await outcome_of(Answer(text, finish_reason="length"), schema="{}")).kind is kind


async def test_404_from_a_model_that_has_answered_is_the_servers_fault():
    answers = iter(["ok", error(404)])
    async with serving(lambda request: next(answers)) as (_, backend):
        await ask(backend)
        assert (await ask(backend)).kind is Kind.BROKEN


@pytest.mark.parametrize(
    "field", ["max_tokens", "temperature", "chat_template_kwargs", "stream_options", "stream"]
)
async def test_a_rejected_field_is_dropped_for_good(field):
    def script(request):
        return error(400, f"Unsupported parameter: '{field}'") if field in request.body else "ok"

    async with serving(script) as (server, backend):
        assert (await ask(backend)).text == (await ask(backend)).text == "ok"
    first, _, last = (request.body for request in server.requests)
    assert (first["temperature"], first["max_tokens"]) == (0, 9)
    assert last["max_completion_tokens" if field == "max_tokens" else "max_tokens"] == 9


async def test_a_temperature_that_was_asked_for_is_never_dropped():
    async with serving(lambda request: error(400, "no temperature")) as (server, backend):
        failure = await ask(backend, temperature=1.0)
    assert failure.kind is Kind.REFUSED
    assert "leave temperature out" in failure.message
    assert len(server.requests) == 1


async def test_a_hosted_server_gets_no_extras(monkeypatch):
    monkeypatch.setattr(probes, "is_public", lambda address: True)
    async with serving() as (server, backend):
        await ask(backend)
    assert backend.info.hosted
    assert not {"temperature", "chat_template_kwargs"} & set(server.requests[0].body)


async def test_strict_mode_where_allowed_and_no_format_where_rejected():
    def script(request):
        wanted = request.body.get("response_format")
        return error(400, "Invalid schema") if wanted and "array" in str(wanted) else "{}"

    async with serving(script) as (server, backend):
        for schema in ({"type": "array"}, {"type": "array"}, CLOSED, CLOSED | {"required": []}):
            assert (await ask(backend, schema=json.dumps(schema))).text == "{}"
    formats = [request.body.get("response_format") for request in server.requests]
    assert [f and f["json_schema"]["strict"] for f in formats] == [False, None, None, True, False]


@pytest.mark.parametrize(
    ("options", "found"),
    [
        ({"window_tokens": 999}, (999, None, None)),
        ({"window_tokens": 999, "slots": 4}, (999, 4, 999)),
        ({"routes": {}}, (8192, None, None)),
        ({"routes": {"/v1/models": {"data": [{"owned_by": "library"}]}}}, (4096, None, None)),
        ({"routes": {"/v1/models": [1], "/props": {"total_slots": -1}}}, (8192, None, None)),
    ],
)
async def test_discovery(options, found):
    async with serving(**options) as (server, backend):
        assert (backend.info.window_tokens, backend.info.slots, backend.info.pool_tokens) == found
        assert (backend.info.server, backend.info.hosted) == (server.url, False)
        async with opening(server, window_tokens=77) as told:
            assert told.info.window_tokens == 77
    assert not server.requests


async def test_a_probe_that_hangs_is_given_up(monkeypatch):
    monkeypatch.setattr(probes, "PROBE_TIMEOUT_S", 0.05)
    async with serving(routes={"/v1/models": Answer(hang=True)}) as (_, backend):
        assert (await ask(backend)).text == "four"


async def test_keys(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-right")
    with model_server(lambda request: error(500, "saw sk-right"), api_key="sk-right") as server:
        with pytest.raises(ModelError, match=r"FRLM_API_KEY.*OPENAI_API_KEY is not sent"):
            async with opening(server):
                pass
        monkeypatch.setenv("FRLM_API_KEY", "sk-right")
        async with opening(server) as backend:
            assert "saw [hidden]" in (await ask(backend)).message


async def test_a_server_that_is_down_reads_the_same_at_open_and_later():
    with model_server() as server:
        backend_open = opening(server)
        backend = await backend_open.__aenter__()
    failure = await ask(backend)
    await backend_open.__aexit__(None, None, None)
    with pytest.raises(ModelError, match="Connection refused") as raised:
        async with opening(server):
            pass
    assert (failure.kind, failure.message) == (Kind.UNREACHABLE, str(raised.value))


async def test_connections_are_reused_and_a_stale_one_is_no_failure():
    with model_server() as first:
        backend_open = opening(first)
        backend = await backend_open.__aenter__()
        for _ in range(3):
            await ask(backend)
    with model_server(port=first.port) as second:
        assert (await ask(backend)).text == "four"
    await backend_open.__aexit__(None, None, None)
    assert (first.connections, len(second.requests)) == (1, 1)


async def test_a_request_that_was_read_and_dropped_is_not_sent_again():
    answers = iter(["ok", Answer(drop="at once"), "unseen"])
    async with serving(lambda request: next(answers)) as (server, backend):
        await ask(backend)
        failure = await ask(backend)
    assert (failure.kind, failure.usage) == (Kind.BROKEN, Usage(1, 0, estimated=True))
    assert (len(server.requests), server.connections) == (2, 1)


async def test_cancelling_hangs_up():
    async with serving(lambda request: Answer(hang=True)) as (server, backend):
        async with trio.open_nursery() as nursery:
            for _ in range(50):
                nursery.start_soon(ask, backend)
            await server.until(lambda: server.peak == 50)
            nursery.cancel_scope.cancel()
        await server.until(lambda: server.abandoned == 50)


@pytest.fixture
def certificate(tmp_path):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    hosts = [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), x509.DNSName("models.invalid")]
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(x509.SubjectAlternativeName(hosts), critical=False).sign(
        key, hashes.SHA256()
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path = tmp_path / "server.pem"
    path.write_bytes(signed.public_bytes(pem) + private)
    return path


async def test_tls_is_verified(certificate, monkeypatch):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    with model_server(tls=context) as server:
        with pytest.raises(ModelError, match="certificate is not trusted"):
            async with opening(server):
                pass
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        async with opening(server) as backend:
            assert (await ask(backend)).text == "four"


async def test_a_python_with_no_authorities_asks_the_system(certificate, monkeypatch):
    import truststore

    class System(truststore.SSLContext):
        def __init__(self, protocol):
            super().__init__(protocol)
            self.load_verify_locations(certificate)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    nowhere = ssl.DefaultVerifyPaths(*[None] * 6)
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: nowhere)
    with model_server(tls=context) as server:
        with pytest.raises(ModelError, match="certificate is not trusted"):
            async with opening(server):
                pass
        monkeypatch.setattr(truststore, "SSLContext", System)
        async with opening(server) as backend:
            assert (await ask(backend)).text == "four"


@asynccontextmanager
async def proxy_to(port, monkeypatch, answer=b"HTTP/1.1 200 Connection established\r\n\r\n"):
    """Sets HTTPS_PROXY to a proxy that leads only to this port. Gives all that it is sent."""
    seen = bytearray()

    async def copy(source, target):
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async for data in source:
                seen.extend(data)
                await target.send_all(data)
        await target.aclose()

    async def tunnel(client):
        seen.extend(await client.receive_some())
        await client.send_all(answer)
        async with await trio.open_tcp_stream("127.0.0.1", port) as server, background() as both:
            both.start_soon(copy, server, client)
            await copy(client, server)

    async with background() as nursery:
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        await nursery.start(trio.serve_listeners, tunnel, listeners)
        own_port = listeners[0].socket.getsockname()[1]
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:p%40ss@127.0.0.1:{own_port}")
        yield seen


async def test_a_proxy_carries_tls_to_the_server_and_reads_nothing(certificate, monkeypatch):
    def behind(host):
        spec = parse_spec(f"openai:m@https://{host}/v1")
        return open_backend(spec, ModelOptions())

    monkeypatch.setenv("FRLM_API_KEY", "the-secret-key")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with model_server(tls=context) as server:
        port = urlsplit(parse_spec(server.spec()).base_url).port
        async with proxy_to(port, monkeypatch) as seen:
            async with behind("models.invalid") as backend:
                assert (await ask(backend, "a private text")).text == "a private text"
                assert backend.info.hosted
            with pytest.raises(ModelError, match="certificate is not trusted"):
                async with behind("another.invalid"):
                    pass
        assert seen.startswith(b"CONNECT models.invalid:443 HTTP/1.1\r\n")
        assert b"proxy-authorization: Basic bWU6cEBzcw==\r\n" in seen
        assert b"the-secret-key" not in seen
        assert b"a private text" not in seen
        async with proxy_to(port, monkeypatch, b"HTTP/1.1 407 Who\r\n\r\n"):
            with pytest.raises(ModelError, match=r"HTTPS_PROXY, 127[\d.:]+ the proxy answered 407"):
                async with behind("models.invalid"):
                    pass
