import subprocess
import sys
from types import SimpleNamespace

import pytest

from frlm_protocol.errors import UsageError
from frlm_worker.models import specs
from frlm_worker.models.backend import ModelSpec
from frlm_worker.models.specs import parse_spec


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("mlx:a/b", ("mlx", "a/b")),
        ("ollama:qwen3:8b", ("ollama", "qwen3:8b")),
        ("anthropic:claude-haiku-4-5", ("anthropic", "claude-haiku-4-5")),
        ("local:/models/a@b.c", ("local", "/models/a@b.c")),
        ("openai:ft:gpt-4o:org", ("openai", "ft:gpt-4o:org")),
        ("openai:@cf/meta/llama-3.1", ("openai", "@cf/meta/llama-3.1")),
        ("openai:model@20240620", ("openai", "model@20240620")),
        (
            "openai:a/b:8b@q4@http://u:p@[::1]:80/v1/",
            ("openai", "a/b:8b@q4", "http://u:p@[::1]:80/v1"),
        ),
    ],
)
def test_specs(text, parts):
    assert parse_spec(text) == ModelSpec(*parts)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "gpt-5",
        "opnai:x@http://u:secret@127.0.0.1/v1",
        "openai:",
        "openai:a\nb",
        "openai:" + "x" * 257,
        "openai:x@",
        "openai:x@localhost:8000",
        "openai:x@u:secret@box:8000",
        "openai:x@box/v1",
        "openai:http://u:secret@127.0.0.1/v1",
        "openai:x@http://",
        "openai:x@http://u:secret@127.0.0.1:99999",
        "local:x@http://127.0.0.1",
    ],
)
def test_a_bad_spec_gets_one_line_with_an_example(text):
    with pytest.raises(UsageError, match=r"openai:qwen3@|local:ibm") as raised:
        parse_spec(text)
    assert "\n" not in str(raised.value)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("platform", "machine", "installed", "scheme"),
    [
        ("darwin", "arm64", True, "mlx"),
        ("darwin", "arm64", False, "local"),
        ("darwin", "x86_64", True, "local"),
        ("linux", "arm64", True, "local"),
    ],
)
def test_mlx_is_the_default_on_apple_silicon(monkeypatch, platform, machine, installed, scheme):
    uname = SimpleNamespace(machine=machine)
    monkeypatch.setattr(specs, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(specs, "os", SimpleNamespace(uname=lambda: uname))
    monkeypatch.setattr(specs, "has_mlx", lambda: installed)
    assert parse_spec(specs.default_spec()).scheme == scheme


def test_parsing_imports_nothing_heavy():
    code = "import sys, frlm_worker.models.specs, frlm_protocol.answers; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"mlx", "trio", "httptools", "numpy", "onnxruntime", "jsonschema"} & set(loaded)
