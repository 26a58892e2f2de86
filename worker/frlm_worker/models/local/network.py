"""The forward pass, and the attention memory that it reads and extends.

The memory is one block, divided into equal lanes. A lane holds one sequence, and keeps it after
its call has ended, so that a later call with the same beginning need not read that again.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from frlm_worker.models.local.architecture import Architecture
from frlm_worker.models.local.manifest import EMBEDDINGS_FILE, GRAPH_FILE, LANES
from frlm_worker.models.local.quantise import Floats

MIN_LANE_TOKENS = 2048
MEMORY_TOKENS = LANES * MIN_LANE_TOKENS  # unless one call alone needs more
MAX_THREADS = 8
FATAL_ONLY = 4  # onnxruntime's log level; its errors come as exceptions too


class Network:
    """A loaded model. One thread uses it at a time."""

    def __init__(self, folder: Path, shape: Architecture) -> None:
        self._shape = shape
        self._embeddings = np.load(folder / EMBEDDINGS_FILE, mmap_mode="r")
        self._session = open_session(folder / GRAPH_FILE)
        self.lane_tokens = 0
        self.lanes: list[list[int]] = []  # the tokens that each lane's memory stands for
        self.divide(MIN_LANE_TOKENS)

    def divide(self, longest_tokens: int) -> None:
        """Makes lanes just long enough for such a sequence. A change of length empties them."""
        lane_tokens = -(-longest_tokens // MIN_LANE_TOKENS) * MIN_LANE_TOKENS
        if lane_tokens == self.lane_tokens:
            return
        shape, count = self._shape, max(1, MEMORY_TOKENS // lane_tokens)
        self.lane_tokens = lane_tokens
        self.lanes = [[] for _ in range(count)]
        self._memory = np.zeros(
            (shape.layers, 2, count, shape.kv_heads, lane_tokens, shape.head_size), np.float32
        )
        angles = np.outer(np.arange(lane_tokens), _frequencies(shape))
        self._cos, self._sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)

    def recall(self, lane: int, tokens: Sequence[int]) -> int:
        """Leaves in the lane the longest prefix of `tokens` that any lane has. Returns its size."""
        shared = [_shared_length(held, tokens) for held in self.lanes]
        start, end = shared[lane], max(shared)
        source = shared.index(end)
        for layer in self._memory:
            layer[:, lane, :, start:end] = layer[:, source, :, start:end]
        self.lanes[lane] = list(tokens[:end])
        return end

    def read(self, lane: int, tokens: Sequence[int], rows: Sequence[int]) -> Floats:
        """Appends tokens to a lane. Returns log-probabilities for what follows each of `rows`."""
        result = self._forward(lane, [tokens], [len(self.lanes[lane])], rows)
        self.lanes[lane].extend(tokens)
        return result

    def step(self, tokens: dict[int, int]) -> Floats:
        """Appends one token to each of these lanes, in one pass, and returns a row for each."""
        span = range(min(tokens), max(tokens) + 1)
        # A lane in between comes along with a filler, which lands past the tokens that it holds.
        # There is room, because no call ever feeds the last token of its allowance.
        result = self._forward(
            span.start,
            [[tokens.get(lane, 0)] for lane in span],
            [len(self.lanes[lane]) for lane in span],
            [lane - span.start for lane in tokens],
        )
        for lane, token in tokens.items():
            self.lanes[lane].append(token)
        return result

    def _forward(
        self, first: int, tokens: list[Sequence[int]], starts: list[int], rows: Sequence[int]
    ) -> Floats:
        lengths = np.array(starts, np.int32) + len(tokens[0])
        # onnxruntime writes through raw pointers.
        assert lengths.max() <= self.lane_tokens and first + len(tokens) <= len(self.lanes)
        embedded = self._embeddings[np.array(tokens)].astype(np.float32)
        inputs: dict[str, NDArray[np.generic]] = {
            "embedded": embedded * np.float32(self._shape.embedding_multiplier),
            "last": lengths - 1,
            "longest": np.array(lengths.max()),
            "cos": self._cos,
            "sin": self._sin,
            "rows": np.array(rows, np.int64),
        }
        binding = self._session.io_binding()
        for name, array in inputs.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output("logits")
        for layer, pair in enumerate(self._memory[:, :, first : first + len(tokens)]):
            for kind, memory in zip(("keys", "values"), pair, strict=True):
                buffer = ("cpu", 0, np.float32, memory.shape, memory.ctypes.data)
                binding.bind_input(f"{kind}.{layer}", *buffer)
                binding.bind_output(f"{kind}.{layer}.out", *buffer)
        self._session.run_with_iobinding(binding)
        return _log_softmax(binding.get_outputs()[0].numpy())


def open_session(graph: Path) -> Any:
    # onnxruntime reports to Microsoft by default, from the moment that it starts.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = min(cores, MAX_THREADS)
    options.log_severity_level = FATAL_ONLY
    # The graph is written with its fused operators, so optimising it would only slow the load.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_pattern = False  # it would keep a plan for every shape of input
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def _frequencies(shape: Architecture) -> NDArray[np.float64]:
    """Radians per position, for each pair of a head's channels."""
    rope = shape.rope
    plain: NDArray[np.float64] = rope.rope_theta ** -np.linspace(0, 1, shape.head_size // 2, False)
    if rope.rope_type == "linear":
        return plain / rope.factor
    if rope.rope_type == "llama3":
        # Pairs that turned often within the original window are kept; slow ones are stretched.
        turns = rope.original_max_position_embeddings * plain / (2 * np.pi)
        limits = [rope.low_freq_factor, rope.high_freq_factor]
        return plain * np.interp(turns, limits, [1 / rope.factor, 1])
    return plain


def _shared_length(left: Sequence[int], right: Sequence[int]) -> int:
    differences = (at for at, (a, b) in enumerate(zip(left, right, strict=False)) if a != b)
    return next(differences, min(len(left), len(right)))


def _log_softmax(logits: Floats) -> Floats:
    shifted: Floats = logits - logits.max(axis=-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return shifted
