import numpy as np
import pytest

from frlm_worker.models.local.manifest import Manifest
from frlm_worker.models.local.network import Network
from frlm_worker.models.local.quantise import balance, quantise
from tests.support.tiny_model import GRANITE, LLAMA, LLAMA3_ROPE, naive_forward

TOKENS = np.random.default_rng(1).integers(256, size=60).tolist()


def load(entry):
    return Network(entry, Manifest.read(entry).architecture)


@pytest.mark.parametrize(
    "config",
    [
        LLAMA,
        GRANITE,
        LLAMA | {"rope_scaling": LLAMA3_ROPE},
        LLAMA | {"rope_scaling": {"type": "linear", "factor": 4}},
    ],
    ids=["llama", "granite", "llama3-rope", "linear-rope"],
)
def test_chunks_and_steps_agree_with_the_naive_twin(build_tiny, config):
    entry, weights = build_tiny(config, shards=3)
    network = load(entry)
    parts = [network.read(1, TOKENS[:30], range(30)), network.read(1, TOKENS[30:50], range(20))]
    parts += [network.step({1: token}) for token in TOKENS[50:]]
    assert np.abs(np.concatenate(parts) - naive_forward(config, weights, TOKENS)).mean() < 0.03


def test_a_step_depends_on_no_other_lane_and_disturbs_none(build_tiny):
    network = load(build_tiny()[0])
    alone = network.read(7, TOKENS, range(60))
    for lane, length in {0: 5, 1: 20, 3: 40}.items():
        network.read(lane, TOKENS[:length], [0])
    together = network.step({3: TOKENS[40], 0: TOKENS[5]})
    np.testing.assert_allclose(together, alone[[40, 5]], atol=0.02)
    np.testing.assert_allclose(network.step({1: TOKENS[20]}), alone[[20]], atol=0.02)


def test_a_prefix_is_taken_from_another_lane(build_tiny):
    network = load(build_tiny()[0])
    expected = network.read(0, TOKENS, [59])
    network.read(2, [*TOKENS[:10], 1, 2, 3], [0])
    assert network.recall(2, TOKENS[:45]) == 45
    np.testing.assert_allclose(network.read(2, TOKENS[45:], [14]), expected, atol=0.02)


def test_no_pair_of_weights_can_saturate_sixteen_bits():
    matrix = np.random.default_rng(0).normal(size=(5000, 64))
    matrix[0] = matrix[:, 0] = 0
    rounded, scales = quantise(matrix, balance([matrix], gains=np.zeros(64)))
    assert np.abs(rounded.astype(int).reshape(-1, 2).sum(axis=1)).max() * 255 < 2**15
    assert np.isfinite(scales).all()
