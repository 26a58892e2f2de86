import json

import pytest

from frlm_protocol.calls import Request
from frlm_worker.models.backend import ModelOptions, ModelSpec
from frlm_worker.models.local import open_backend

AGE = {
    "type": "object",
    "properties": {"age": {"type": "integer"}},
    "required": ["age"],
    "additionalProperties": False,
}


@pytest.mark.parametrize(
    "name",
    [
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        pytest.param("ibm-granite/granite-4.0-350m", marks=pytest.mark.slow),
    ],
)
async def test_a_real_model_writes_chooses_and_fills_a_schema(name):
    async with open_backend(ModelSpec("local", name), ModelOptions()) as backend:
        question = "What is the capital of France?"
        written = await backend.complete(Request(question, max_tokens=60))
        chosen = await backend.complete(Request(question, labels=("rome", "paris"), max_tokens=8))
        filled = await backend.complete(
            Request("How old is Ada?", "Ada is 36.", schema=json.dumps(AGE), max_tokens=30)
        )
    assert "Paris" in written.text
    assert chosen.text == "paris"
    assert json.loads(filled.text) == {"age": 36}
