"""A closed model is priced wherever it is reached, and an open one on the user's server is free."""

import subprocess
import sys

import pytest

from frlm_conductor.money.prices import list_price, parse_prices, price_of
from frlm_conductor.scheduling.fleet import Lane, Worker
from frlm_protocol.calls import ModelInfo
from frlm_protocol.makers import closed_model
from frlm_protocol.money import FREE, Price, nanos
from frlm_worker.models.backend import ModelOptions
from frlm_worker.models.specs import open_backend, parse_spec
from tests.support.cli import Machine
from tests.support.dialects import Anthropic, Ollama
from tests.support.model_server import Answer, OpenAI, model_server

GATEWAY = "http://127.0.0.1:4000/v1"
OPENAI, ANTHROPIC = "https://api.openai.com/v1", "https://api.anthropic.com"
GOOGLE = "https://generativelanguage.googleapis.com/v1beta/openai"
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com"
ONE_CALL = "FINAL(llm_query('Say something. ' * 100))"


@pytest.fixture
def machine(tmp_path):
    with Machine(tmp_path) as machine:
        machine.write("one.py", ONE_CALL)
        yield machine


@pytest.fixture
def gateway():
    with model_server(lambda request: Answer("something", usage=(1000, 2))) as server:
        yield server


@pytest.mark.parametrize(
    ("spelling", "name", "maker"),
    [
        ("gpt-4o", "gpt-4o", OPENAI),
        ("openai/gpt-4o", "gpt-4o", OPENAI),
        ("OpenAI/GPT-4o-mini", "gpt-4o-mini", OPENAI),
        ("openrouter/openai/gpt-4.1:nitro", "gpt-4.1", OPENAI),
        ("azure/gpt-35-turbo", "gpt-3.5-turbo", OPENAI),
        ("azure-gpt-5", "gpt-5", OPENAI),
        ("openai:o3-mini", "o3-mini", OPENAI),
        ("ft:gpt-4o-mini-2024-07-18:acme::7b", "ft:gpt-4o-mini-2024-07-18:acme::x", OPENAI),
        ("anthropic/claude-sonnet-4.5", "claude-sonnet-4-5", ANTHROPIC),
        ("bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5", ANTHROPIC),
        ("vertex_ai/claude-opus-4-1@20250805", "claude-opus-4-1", ANTHROPIC),
        ("databricks-claude-sonnet-4-5", "claude-sonnet-4-5", ANTHROPIC),
        ("gemini/gemini-2.5-flash", "gemini-2.5-flash", GOOGLE),
        ("models/gemini-2.5-pro", "gemini-2.5-pro", GOOGLE),
        ("x-ai/grok-3", "grok-3", "https://api.x.ai/v1"),
        ("us.amazon.nova-pro-v1:0", "amazon.nova-pro-v1:0", BEDROCK),
        ("dashscope/qwen-max", "qwen/qwen-max", "https://openrouter.ai/api/v1"),
    ],
)
def test_a_gateways_spelling_has_the_makers_price(spelling, name, maker):
    price = list_price(spelling, GATEWAY)
    assert price == list_price(name, maker) and price.output > 0


@pytest.mark.parametrize(
    "name",
    [
        *("qwen3", "Qwen/Qwen3-8B", "qwen3-coder:30b", "llama3.1:8b", "gemma3", "google/gemma-3"),
        *("gpt-oss", "openai/gpt-oss-120b", "gpt2", "EleutherAI/gpt-j-6b", "gpt-neox", "gpt4all"),
        *(
            "olmo2",
            "marco-o1",
            "openchat",
            "mistral-small",
            "deepseek-r1",
            "xai-org/grok-1",
            "phi4",
        ),
        *("gpt4-x-vicuna-13B", "Qwen3-14B-Claude-4.5-Opus-Distill", "claude2-alpaca-7B", "any"),
        "Qwen/Qwen3.8-Flash-Next-FP8",
    ],
)
def test_an_open_model_is_not_taken_for_a_closed_one(name):
    assert closed_model(name) is None


@pytest.mark.parametrize(
    ("server", "name", "hosted"),
    [
        ({}, "openai/gpt-4o", True),
        ({}, "qwen3", False),
        ({"dialect": Anthropic()}, "claude-haiku-4-5", True),
        ({"dialect": Anthropic()}, "qwen3", False),
        # Open weights under a closed model's name, for the sake of a client that demands one.
        ({"dialect": OpenAI(), "slots": 2}, "gpt-4o", False),
        ({"dialect": Ollama()}, "gpt-4o", False),
    ],
)
async def test_which_models_on_loopback_are_hosted(server, name, hosted):
    with model_server(**server) as running:
        async with open_backend(parse_spec(running.spec(name)), ModelOptions()) as backend:
            assert backend.info.hosted is hosted


def test_a_closed_model_on_loopback_costs_until_its_price_is_0(machine, gateway):
    run = ("run", "one.py", "--no-cache", "--model", gateway.spec("openai/gpt-4o"))
    assert machine.json(*run)["usage"]["cost"] == pytest.approx(0.00252)
    assert "temperature" not in gateway.requests[0].body
    assert machine.json(*run, "--price", "gpt-4o:input=0")["usage"]["cost"] == 0
    assert machine(*run, "--max-cost", "0.001").returncode != 0
    assert len(gateway.requests) == 2


def test_a_closed_model_with_no_known_price_is_refused(machine, gateway):
    done = machine("run", "one.py", "--model", gateway.spec("anthropic/claude-unheard-of"))
    assert done.returncode == 2 and "has no known price" in done.stderr
    assert not gateway.requests


def test_an_open_model_is_free_and_loads_no_price_list(machine, gateway):
    code = (
        f"import frlm, sys; result = frlm.run('one.py', model={gateway.spec('gpt-oss')!r}); "
        "print(result.status, result.usage.cost, 'genai_prices' in sys.modules)"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=machine.folder, env=machine.env, text=True
    )
    assert printed.split() == ["complete", "0.0", "False"]


def test_what_an_untrusted_worker_calls_its_model_never_raises_its_pay():
    def price(name, hosted, *rules):
        info = ModelInfo(name, name, server=OPENAI, hosted=hosted)
        lane = Lane(Worker("w", "w", "op", "edge", trusted=False), 0, info, 1, False)
        return price_of(lane, parse_prices(rules))

    for name in ("o1-pro", "dear", "datacenter", "another-op"):
        rules = ("dear:job=9", "datacenter:job=9", "another-op:job=9")
        assert price(name, True, *rules) is None
        assert price(name, False, *rules) is FREE
        for hosted in (True, False):
            assert price(name, hosted, *rules, "edge:job=1") == Price(job=nanos(1))


@pytest.mark.slow
def test_an_invited_worker_has_the_list_price_only_if_it_is_trusted(machine, gateway):
    machine.conductor()
    machine.worker("--model", gateway.spec("gpt-4o"))
    done = machine("run", "one.py")
    assert "--trusted" in done.stderr and not gateway.requests
    machine.worker("--model", gateway.spec("gpt-4o"), code=machine.invite("--trusted"))
    assert machine.json("run", "one.py")["usage"]["cost"] == pytest.approx(0.00252)
