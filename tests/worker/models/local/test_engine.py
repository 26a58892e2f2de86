import pytest

from frlm_protocol.calls import Request
from frlm_worker.models.local.engine import CHUNK_TOKENS, Engine
from frlm_worker.models.local.manifest import LANES, Manifest
from frlm_worker.models.local.network import Network


@pytest.fixture
def engine(build_tiny):
    entry, _ = build_tiny()
    return Engine(entry, Manifest.read(entry), window_tokens=8192)


@pytest.fixture
def passes(monkeypatch):
    """For each pass so far, the size of each of its pieces."""
    sizes, read = [], Network.read

    def counted(self, pieces):
        sizes.append([len(piece.tokens) for piece in pieces.values()])
        return read(self, pieces)

    monkeypatch.setattr(Network, "read", counted)
    return sizes


def rows(count, labels=("a", "b", "c"), instruction="i" * 50):
    return [Request(instruction, f"{n * 7919}" * (1 + n % 5), labels=labels) for n in range(count)]


def run(engine, requests, claimed=None):
    outcomes = [[] for _ in requests]
    for request, place in zip(requests, outcomes, strict=True):
        engine.submit(request, place.append, lambda: True, claimed)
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


def test_a_shared_instruction_is_read_once(engine, passes):
    run(engine, [Request("i" * 600, str(n), max_tokens=1) for n in range(10)])
    assert sum(map(sum, passes)) < 700
    assert max(map(sum, passes)) == CHUNK_TOKENS


def test_short_rows_go_through_together(engine, passes):
    run(engine, rows(1 + 3 * LANES))
    assert list(map(len, passes)) == [1, LANES, LANES, LANES]


def test_a_rows_label_and_confidence_do_not_depend_on_its_company(build_tiny):
    entry, _ = build_tiny()

    def fresh():
        return Engine(entry, Manifest.read(entry), window_tokens=8192)

    labels = ("a", "bb", "bcd", "c")
    requests = [*rows(7, labels), *rows(1, labels), *rows(3, labels, "j" * 180)]
    alone = [run(fresh(), [request])[0] for request in requests]
    writer = Request("a story", max_tokens=30)
    for crowd in (run(fresh(), requests), run(fresh(), [*requests, writer][::-1])[:0:-1]):
        assert [reply.text for reply in crowd] == [reply.text for reply in alone]
        assert [reply.confidence for reply in crowd] == pytest.approx(
            [reply.confidence for reply in alone], abs=1e-6
        )
    assert len({reply.confidence for reply in alone}) > 8


def test_no_token_of_a_prompt_is_read_alone(engine, passes):
    for size in range(CHUNK_TOKENS - 8, CHUNK_TOKENS + 2):
        request = Request(str(size).ljust(size, "x"), max_tokens=1)
        run(engine, [request, Request(f"-{size}".ljust(30), max_tokens=1), request])
    assert min(map(min, passes)) == 2
    assert max(map(sum, passes)) <= CHUNK_TOKENS + 2


def test_a_label_from_a_crowd_passes_its_audit(engine):
    requests = rows(12)
    for request, reply in zip(requests, run(engine, requests), strict=True):
        for label in request.labels:
            [score] = run(engine, [request], claimed=label)
            assert (score.gap_nats == 0) == (label == reply.text)


def test_an_unwanted_call_stops_after_the_chunk_in_hand(engine, passes):
    engine.submit(Request("x" * 2000), pytest.fail, wanted=lambda: not passes)
    while engine.busy:
        engine.advance()
    assert passes == [[CHUNK_TOKENS]]


def test_rows_that_waited_for_a_cancelled_one_read_the_instruction_themselves(engine, passes):
    first, *others = rows(4, instruction="i" * 600)
    engine.submit(first, pytest.fail, wanted=lambda: not passes)
    assert [reply.text for reply in run(engine, others)] == [
        run(engine, [request])[0].text for request in others
    ]
