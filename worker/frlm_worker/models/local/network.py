"""The forward pass, and the attention memory that it reads and extends.

The memory is one block, divided into equal lanes. A lane holds one sequence, and keeps it after
its call has ended, so that a later call with the same beginning need not read that again.
"""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from frlm_worker.models.inprocess.arrays import Floats
from frlm_worker.models.local.architecture import Architecture
from frlm_worker.models.local.manifest import EMBEDDINGS_FILE, GRAPH_FILE, LANES

MIN_LANE_TOKENS = 2048
MEMORY_TOKENS = LANES * MIN_LANE_TOKENS  # unless one call alone needs more
MAX_THREADS = 8
MIN_PART_TOKENS = 24  # for fewer, a second reading of the weights costs more than it saves
FATAL_ONLY = 4  # onnxruntime's log level; its errors come as exceptions too


class TokenSpan(NamedTuple):
    tokens: Sequence[int]
    rows: int  # log-probabilities are wanted for what follows each of its last tokens, this many


class _Binding:
    """Tells one pass where each lane's memory is."""

    def __init__(self, session: Any, shape: Architecture) -> None:
        self.io = session.io_binding()
        self.bound: dict[int, bool] = {}  # for each lane, whether to its memory or the scratch
        # What an idle lane's one token attends to, in place of all that the lane holds.
        self._scratch = np.zeros(
            (shape.layers, 2, 1, shape.kv_heads, 1, shape.head_size), np.float32
        )

    def bind(self, lane: int, memory: Floats | None) -> None:
        """With None, the lane is idle."""
        if self.bound.get(lane) == (memory is not None):
            return
        self.bound[lane] = memory is not None
        for layer, pair in enumerate(self._scratch if memory is None else memory):
            for kind, array in zip(("keys", "values"), pair, strict=True):
                buffer = ("cpu", 0, np.float32, array.shape, array.ctypes.data)
                self.io.bind_input(f"{kind}.{layer}.{lane}", *buffer)
                self.io.bind_output(f"{kind}.{layer}.{lane}.out", *buffer)


class Network:
    """A loaded model. One thread uses it at a time."""

    def __init__(self, folder: Path, shape: Architecture) -> None:
        self._shape = shape
        self._embeddings = np.load(folder / EMBEDDINGS_FILE, mmap_mode="r")
        self._session = open_session(folder / GRAPH_FILE, thread_count())
        self._bindings = [_Binding(self._session, shape) for _ in range(min(thread_count(), 2))]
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
            (count, shape.layers, 2, 1, shape.kv_heads, lane_tokens, shape.head_size), np.float32
        )
        for binding in self._bindings:
            binding.bound.clear()
        angles = np.outer(np.arange(lane_tokens), _frequencies(shape))
        self._cos, self._sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)

    def recall(self, lane: int, tokens: Sequence[int]) -> None:
        """Leaves in the lane the longest prefix of `tokens` that any lane has."""
        shared = [shared_length(held, tokens) for held in self.lanes]
        start, end = shared[lane], max(shared)
        new = ..., slice(start, end), slice(None)
        self._memory[lane][new] = self._memory[shared.index(end)][new]
        self.lanes[lane] = list(tokens[:end])

    def read(self, pieces: Mapping[int, TokenSpan]) -> dict[int, Floats]:
        """Appends a piece to each of these lanes, and gives each its rows.

        A lane's rows do not depend on the other lanes. Nor do they depend on where its tokens were
        cut into pieces, unless one was a single token, which attention rounds in another way.
        """
        # Most of a pass's steps are too small to share out, so two passes keep the cores busier.
        parts = _halves(pieces) if self._bindings[1:] else [pieces]
        if not parts[1:]:
            return self._pass(self._bindings[0], pieces)
        with ThreadPoolExecutor(1) as pool:
            second = pool.submit(self._pass, self._bindings[1], parts[1])
            return self._pass(self._bindings[0], parts[0]) | second.result()

    def _pass(self, binding: _Binding, pieces: Mapping[int, TokenSpan]) -> dict[int, Floats]:
        tokens: list[int] = []
        spread: list[int] = []
        places: list[int] = []
        rows: list[int] = []
        sizes, inputs = [], {}
        for lane in range(LANES):
            binding.bind(lane, self._memory[lane] if lane in pieces else None)
            if piece := pieces.get(lane):
                size = len(piece.tokens)
                length = len(self.lanes[lane]) + size
                assert length <= self.lane_tokens  # onnxruntime writes through raw pointers
                places += range(len(spread), len(spread) + size)
                spread += range(len(tokens), len(tokens) + size)
                tokens += piece.tokens
                rows += range(len(tokens) - piece.rows, len(tokens))
            else:
                size = length = 1
                spread.append(0)
            sizes.append(size)
            inputs[f"last.{lane}"] = np.array([length - 1], np.int32)
            inputs[f"length.{lane}"] = np.array(length, np.int32)
        indices = {"spread": spread, "sizes": sizes, "places": places, "rows": rows or [0]}
        inputs |= {name: np.array(each, np.int64) for name, each in indices.items()}
        scores = self._run(binding.io, tokens, inputs)
        results = {}
        for lane, piece in sorted(pieces.items()):
            self.lanes[lane] += piece.tokens
            results[lane], scores = scores[: piece.rows], scores[piece.rows :]
        return results

    def _run(self, io: Any, tokens: list[int], layout: dict[str, NDArray[Any]]) -> Floats:
        embedded = self._embeddings[np.array([tokens])].astype(np.float32)
        embedded *= self._shape.embedding_multiplier
        for name, array in (
            layout | {"embedded": embedded, "cos": self._cos, "sin": self._sin}
        ).items():
            io.bind_cpu_input(name, array)
        logits = np.empty((len(layout["rows"]), self._shape.vocab_size), np.float32)
        io.bind_output("logits", "cpu", 0, np.float32, logits.shape, logits.ctypes.data)
        self._session.run_with_iobinding(io)
        return _log_softmax(logits)


def _halves(pieces: Mapping[int, TokenSpan]) -> Sequence[Mapping[int, TokenSpan]]:
    """Two parts with about as many tokens, or the whole if either would be small."""
    parts: list[dict[int, TokenSpan]] = [{}, {}]
    sizes = [0, 0]
    for lane, piece in sorted(pieces.items(), key=lambda item: -len(item[1].tokens)):
        at = sizes.index(min(sizes))
        parts[at][lane] = piece
        sizes[at] += len(piece.tokens)
    return parts if min(sizes) >= MIN_PART_TOKENS else [pieces]


def thread_count() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    # Ray sets this to an actor's share of the cores. onnxruntime's wheels do not read it.
    allowed = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, MAX_THREADS, int(allowed) if allowed.isdecimal() and int(allowed) else cores)


def open_session(graph: Path, threads: int) -> Any:
    # onnxruntime reports to Microsoft by default, from the moment that it starts.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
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


def shared_length(left: Sequence[int], right: Sequence[int]) -> int:
    differences = (at for at, (a, b) in enumerate(zip(left, right, strict=False)) if a != b)
    return next(differences, min(len(left), len(right)))


def _log_softmax(logits: Floats) -> Floats:
    shifted: Floats = logits - logits.max(axis=-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return shifted
