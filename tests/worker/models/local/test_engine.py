import pytest

from frlm_protocol.calls import Request
from frlm_worker.models.local.engine import CHUNK_TOKENS, Engine
from frlm_worker.models.local.manifest import Manifest
from frlm_worker.models.local.network import Network


@pytest.fixture
def engine(build_tiny):
    entry, _ = build_tiny()
    return Engine(entry, Manifest.read(entry), window_tokens=8192)


@pytest.fixture
def tokens_read(monkeypatch):
    sizes, read = [], Network.read

    def counted(self, lane, tokens, rows):
        sizes.append(len(tokens))
        return read(self, lane, tokens, rows)

    monkeypatch.setattr(Network, "read", counted)
    return sizes


def run(engine, requests):
    outcomes = [[] for _ in requests]
    for request, place in zip(requests, outcomes, strict=True):
        engine.submit(request, place.append, lambda: True)
    while engine.busy:
        engine.advance()
    return [outcome for [outcome] in outcomes]


def test_a_mixed_crowd_gets_the_answers_that_each_gets_alone(engine):
    schema = '{"type": "string", "pattern": "^[a-z]{12}$"}'
    requests = [Request(f"{n} " * n, schema=schema, max_tokens=20) for n in range(12)]
    requests[3] = Request("long " * 500, schema=schema, max_tokens=20)  # it needs longer lanes
    requests[6] = Request("which", labels=("aa", "ab", "abc"))
    together = run(engine, requests)
    assert [reply.text for reply in together] == [run(engine, [r])[0].text for r in requests]
    assert len({reply.text for reply in together}) > 6


def test_a_shared_instruction_is_read_once(engine, tokens_read):
    run(engine, [Request("i" * 600, str(n), max_tokens=4) for n in range(10)])
    assert sum(tokens_read) < 700
    assert max(tokens_read) == CHUNK_TOKENS


def test_an_unwanted_call_stops_after_the_chunk_in_hand(engine, tokens_read):
    engine.submit(Request("x" * 2000), pytest.fail, wanted=lambda: not tokens_read)
    while engine.busy:
        engine.advance()
    assert tokens_read == [CHUNK_TOKENS]
