"""Writes a model's forward pass as an ONNX graph, from its safetensors.

The new tokens of all lanes lie end to end, so the weights are read once and nothing is padded.
Only attention takes them apart, with a node for each lane. A node cannot be skipped, so an idle
lane is given one token, whose result is dropped.

Inputs   embedded [1, tokens, hidden]       the new tokens' embeddings
         spread [places], sizes [lanes]     the token in each place, and the places in each lane
         places [tokens]                    each token's own place
         rows [n]                           which of the tokens need logits
         last.L [1], length.L []            lane L's last position, and its length
         cos, sin [positions, head / 2]     the rotary tables
         keys.N.L, values.N.L               layer N's memory, [1, kv heads, positions, head]
Outputs  logits [n, vocabulary]
         keys.N.L.out, values.N.L.out       bound to the inputs' buffers, so written in place
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import ml_dtypes  # noqa: F401 (teaches numpy bfloat16)
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors import safe_open

from frlm_protocol.errors import ModelError
from frlm_worker.models.local.architecture import Architecture
from frlm_worker.models.local.manifest import EMBEDDINGS_FILE, GRAPH_FILE, LANES, WEIGHTS_FILE
from frlm_worker.models.local.quantise import INT8_MAX, balance, quantise, rotation

CONTRIB = "com.microsoft"
PAGE_BYTES = 2**16  # weights start on a boundary that every platform can map


class Checkpoint:
    """The tensors of one or more safetensors files, read one at a time."""

    def __init__(self, shards: list[Path]) -> None:
        files: list[Any] = [safe_open(shard, framework="numpy") for shard in shards]
        self._files: dict[str, Any] = {
            name: file
            for file in files
            for name in file.keys()  # noqa: SIM118
        }

    def __contains__(self, name: str) -> bool:
        return f"{name}.weight" in self._files

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self:
            raise ModelError(f"its weights have no {name}.weight")
        tensor: NDArray[Any] = self._files[f"{name}.weight"].get_tensor(f"{name}.weight")
        return tensor


class Builder:
    """Gathers nodes, and streams weights to their file. A value is known by its name."""

    def __init__(self, weights: BinaryIO) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._weights = weights

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.multi_op(kind, inputs, [f"{kind}.{len(self.nodes)}"], **attributes)[0]

    def multi_op(
        self, kind: str, inputs: tuple[str, ...], outputs: list[str], **attributes: Any
    ) -> list[str]:
        self.nodes.append(helper.make_node(kind, inputs, outputs, **attributes))
        return outputs

    def constant(self, value: Any, dtype: type = np.float32) -> str:
        name = f"constant.{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def shape(self, *sizes: int) -> str:
        return self.constant(sizes, np.int64)

    def weights(self, matrix: NDArray[np.int8]) -> str:
        tensor = TensorProto(
            name=f"weights.{len(self.constants)}",
            data_type=TensorProto.INT8,
            dims=matrix.shape,
            data_location=TensorProto.EXTERNAL,
        )
        self._weights.write(bytes(-self._weights.tell() % PAGE_BYTES))
        place = {"location": WEIGHTS_FILE, "offset": self._weights.tell(), "length": matrix.size}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self._weights.write(np.ascontiguousarray(matrix).data)
        self.constants.append(tensor)
        return tensor.name

    def norm(self, x: str, gains: NDArray[Any], epsilon: float) -> str:
        return self.op(
            "SimplifiedLayerNormalization", x, self.constant(gains), axis=-1, epsilon=epsilon
        )

    def linear(
        self,
        x: str,
        *matrices: NDArray[Any],
        gains: NDArray[Any] | None = None,
        multiplier: float = 1,
    ) -> list[str]:
        """The product of `x` with each matrix, in int8. `gains` are those of the norm before it.

        Each token has a scale of its own, so its result does not depend on its neighbours.
        """
        width = matrices[0].shape[1]
        block, shifts = rotation(width), balance(matrices, gains)
        x = self.op("Mul", x, self.constant(1 / shifts))
        x = self.op("Reshape", x, self.shape(0, 0, -1, len(block)))
        x = self.op("MatMul", x, self.constant(block))
        x = self.op("Reshape", x, self.shape(0, 0, width))
        peak = self.op("ReduceMax", self.op("Abs", x), self.shape(-1))
        peak = self.op("Max", peak, self.constant(1e-20))
        step, zero = self.constant(1 / INT8_MAX), self.constant(128, np.uint8)
        rounded = self.op("QuantizeLinear", self.op("Div", x, peak), step, zero)
        products = []
        for matrix in matrices:
            weights, scales = quantise(matrix, shifts)
            operands = rounded, self.weights(weights.T), step, self.constant(scales * multiplier)
            product = self.op("MatMulIntegerToFloat", *operands, zero, domain=CONTRIB)
            products.append(self.op("Mul", product, peak))
        return products


def _attention(
    graph: Builder, x: str, layer: int, shape: Architecture, tensors: Checkpoint, places: str
) -> str:
    prefix = f"model.layers.{layer}"
    gains = tensors[f"{prefix}.input_layernorm"]
    matrices = [tensors[f"{prefix}.self_attn.{part}_proj"] for part in "qkv"]
    projected = graph.linear(graph.norm(x, gains, shape.norm_epsilon), *matrices, gains=gains)
    x = graph.op("Gather", graph.op("Concat", *projected, axis=2), "spread", axis=1)
    parts = [f"projected.{layer}.{lane}" for lane in range(LANES)]
    attended = [f"attended.{layer}.{lane}" for lane in range(LANES)]
    graph.multi_op("Split", (x, "sizes"), parts, axis=1)
    for lane in range(LANES):
        keys, values = f"keys.{layer}.{lane}", f"values.{layer}.{lane}"
        graph.multi_op(
            "GroupQueryAttention",
            (parts[lane], "", "", keys, values, f"last.{lane}", f"length.{lane}", "cos", "sin"),
            [attended[lane], f"{keys}.out", f"{values}.out"],
            domain=CONTRIB,
            num_heads=shape.heads,
            kv_num_heads=shape.kv_heads,
            scale=shape.attention_multiplier,
            do_rotary=1,
        )
    x = graph.op("Gather", graph.op("Concat", *attended, axis=1), places, axis=1)
    output = tensors[f"{prefix}.self_attn.o_proj"]
    return graph.linear(x, output, multiplier=shape.residual_multiplier)[0]


def _mlp(graph: Builder, x: str, layer: int, shape: Architecture, tensors: Checkpoint) -> str:
    prefix = f"model.layers.{layer}"
    if f"{prefix}.shared_mlp.input_linear" in tensors:  # Granite 4 stores two matrices as one
        gate, up = np.split(tensors[f"{prefix}.shared_mlp.input_linear"], 2)
        down = tensors[f"{prefix}.shared_mlp.output_linear"]
    else:
        gate, up, down = (tensors[f"{prefix}.mlp.{part}_proj"] for part in ("gate", "up", "down"))
    gains = tensors[f"{prefix}.post_attention_layernorm"]
    gated, x = graph.linear(graph.norm(x, gains, shape.norm_epsilon), gate, up, gains=gains)
    silu = graph.op("QuickGelu", gated, alpha=1.0, domain=CONTRIB)
    return graph.linear(graph.op("Mul", silu, x), down, multiplier=shape.residual_multiplier)[0]


def _head(graph: Builder, x: str, shape: Architecture, tensors: Checkpoint) -> None:
    gains = tensors["model.norm"]
    x = graph.norm(x, gains, shape.norm_epsilon)
    matrix = tensors["model.embed_tokens" if shape.tied_embeddings else "lm_head"]
    [x] = graph.linear(x, matrix, gains=gains, multiplier=1 / shape.logits_divisor)
    graph.multi_op("Squeeze", (x, graph.shape(0)), ["logits"])


def write_graph(
    shape: Architecture, shards: list[Path], folder: Path, on_step: Callable[[int, int], None]
) -> None:
    tensors = Checkpoint(shards)
    steps = shape.layers + 1
    # Embeddings are looked up, not multiplied, so they stay outside the graph and are mapped.
    np.save(folder / EMBEDDINGS_FILE, tensors["model.embed_tokens"].astype(np.float16))
    with (folder / WEIGHTS_FILE).open("wb") as weights:
        graph = Builder(weights)
        x = "embedded"
        for layer in range(shape.layers):
            on_step(layer, steps)
            kept, places = x, "places"
            if layer == shape.layers - 1:  # no later layer attends to the other tokens
                kept, places = (
                    graph.op("Gather", x, "rows", axis=1),
                    graph.op("Gather", places, "rows"),
                )
            x = graph.op("Add", kept, _attention(graph, x, layer, shape, tensors, places))
            x = graph.op("Add", x, _mlp(graph, x, layer, shape, tensors))
        _head(graph, x, shape, tensors)
    (folder / GRAPH_FILE).write_bytes(_model(graph, shape).SerializeToString())
    on_step(steps, steps)


def _model(graph: Builder, shape: Architecture) -> onnx.ModelProto:
    value = helper.make_tensor_value_info
    memories = [
        f"{kind}.{layer}.{lane}"
        for kind in ("keys", "values")
        for layer in range(shape.layers)
        for lane in range(LANES)
    ]
    memory_shape = [1, shape.kv_heads, None, shape.head_size]
    inputs = [
        value("embedded", TensorProto.FLOAT, [1, "tokens", shape.hidden_size]),
        value("spread", TensorProto.INT64, ["places"]),
        value("sizes", TensorProto.INT64, [LANES]),
        value("places", TensorProto.INT64, ["tokens"]),
        *(value(f"last.{lane}", TensorProto.INT32, [1]) for lane in range(LANES)),
        *(value(f"length.{lane}", TensorProto.INT32, []) for lane in range(LANES)),
        value("cos", TensorProto.FLOAT, ["positions", shape.head_size // 2]),
        value("sin", TensorProto.FLOAT, ["positions", shape.head_size // 2]),
        value("rows", TensorProto.INT64, ["rows"]),
        *(value(name, TensorProto.FLOAT, memory_shape) for name in memories),
    ]
    outputs = [
        value("logits", TensorProto.FLOAT, ["rows", shape.vocab_size]),
        *(value(f"{name}.out", TensorProto.FLOAT, memory_shape) for name in memories),
    ]
    return helper.make_model(
        helper.make_graph(graph.nodes, "decoder", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid(CONTRIB, 1)],
        ir_version=10,
    )
