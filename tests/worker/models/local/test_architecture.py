import pytest

from frlm_protocol.errors import ModelError
from frlm_worker.models.local.architecture import read_architecture
from tests.support.tiny_model import LLAMA, LLAMA3_ROPE


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model_type": "gpt2"}, "model_type is 'gpt2'"),
        ({"attention_bias": True}, "attention_bias"),
        ({"num_local_experts": 32}, "num_local_experts is 32"),
        ({"layer_types": ["attention", "mamba"]}, "mamba"),
        ({"rope_scaling": {"type": "yarn"}}, "yarn"),
        ({"sliding_window": 4096}, "sliding_window"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"head_dim": 24}, "head_dim is 24"),
    ],
)
def test_what_is_unsupported_is_refused_by_name(change, words):
    with pytest.raises(ModelError, match=words):
        read_architecture(LLAMA | change)


def test_both_spellings_of_the_rope_settings_are_read():
    old = LLAMA | {"rope_theta": 9.0, "rope_scaling": LLAMA3_ROPE}
    new = LLAMA | {"rope_parameters": LLAMA3_ROPE | {"rope_theta": 9.0}}
    assert read_architecture(old) == read_architecture(new) != read_architecture(LLAMA)
