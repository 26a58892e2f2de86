import subprocess
import sys

import pytest

from frlm_protocol.errors import UsageError
from frlm_worker.models.backend import ModelSpec
from frlm_worker.models.specs import EMBEDDED, parse_spec


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        (EMBEDDED, ("local", "ibm-granite/granite-4.0-350m")),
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


def test_parsing_imports_nothing_heavy():
    code = "import sys, frlm_worker.models.specs, frlm_protocol.answers; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"trio", "h11", "numpy", "onnxruntime", "jsonschema"} & set(loaded)
