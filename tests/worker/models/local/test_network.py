import numpy as np
import pytest

from frlm_worker.models.local.manifest import Manifest
from frlm_worker.models.local.network import Network, TokenSpan
from frlm_worker.models.local.quantise import balance, quantise
from tests.support.tiny_model import GRANITE, LLAMA, LLAMA3_ROPE, naive_forward

TOKENS = np.random.default_rng(1).integers(256, size=60).tolist()


def load(entry):
    return Network(entry, Manifest.read(entry).architecture)


def read(network, lane, tokens):
    return network.read({lane: TokenSpan(tokens, len(tokens))})[lane]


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
    parts = [TOKENS[:30], TOKENS[30:50], *([token] for token in TOKENS[50:])]
    parts = [read(network, 1, part) for part in parts]
    assert np.abs(np.concatenate(parts) - naive_forward(config, weights, TOKENS)).mean() < 0.03


def test_a_lane_depends_on_no_other_and_disturbs_none(build_tiny):
    network = load(build_tiny()[0])
    alone = read(network, 7, TOKENS)
    for lane, length in {0: 5, 1: 20, 3: 40}.items():
        network.read({lane: TokenSpan(TOKENS[:length], 0)})
    together = network.read(
        {
            3: TokenSpan(TOKENS[40:50], 3),
            0: TokenSpan(TOKENS[5:7], 2),
            4: TokenSpan([9], 1),
            5: TokenSpan([1, 2], 0),
        }
    )
    np.testing.assert_array_equal(together[3], alone[47:50])
    np.testing.assert_array_equal(together[0], alone[5:7])
    assert (len(together[4]), len(together[5])) == (1, 0)
    np.testing.assert_array_equal(read(network, 1, TOKENS[20:]), alone[20:])


def test_two_passes_at_once_give_what_one_does(build_tiny, monkeypatch):
    monkeypatch.setattr("frlm_worker.models.local.network.thread_count", lambda: 2)
    network = load(build_tiny()[0])
    alone = read(network, 7, TOKENS)
    sizes, run = [], network._run
    monkeypatch.setattr(network, "_run", lambda *given: sizes.append(len(given[1])) or run(*given))
    for cuts in ({0: (0, 30), 1: (0, 4), 2: (0, 25)}, {0: (30, 55), 1: (4, 60), 2: (25, 28)}):
        pieces = {lane: TokenSpan(TOKENS[start:end], 2) for lane, (start, end) in cuts.items()}
        for lane, rows in network.read(pieces).items():
            np.testing.assert_array_equal(rows, alone[: cuts[lane][1]][-2:])
    assert sorted(sizes) == [28, 29, 30, 56]


def test_a_prefix_is_taken_from_another_lane(build_tiny):
    network = load(build_tiny()[0])
    expected = read(network, 0, TOKENS)
    read(network, 2, [*TOKENS[:10], 1, 2, 3])
    network.recall(2, TOKENS[:45])
    assert network.lanes[2] == TOKENS[:45]
    np.testing.assert_array_equal(read(network, 2, TOKENS[45:]), expected[45:])


def test_no_pair_of_weights_can_saturate_sixteen_bits():
    matrix = np.random.default_rng(0).normal(size=(5000, 64))
    matrix[0] = matrix[:, 0] = 0
    rounded, scales = quantise(matrix, balance([matrix], gains=np.zeros(64)))
    assert np.abs(rounded.astype(int).reshape(-1, 2).sum(axis=1)).max() * 255 < 2**15
    assert np.isfinite(scales).all()
