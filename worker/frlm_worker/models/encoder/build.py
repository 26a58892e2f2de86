"""Builds an encoder's cache entry: `python -m frlm_worker.models.encoder.build SOURCE ENTRY`.

Inputs   ids, types, mask [texts, tokens]   the mask is 0 where a text is padded
Outputs  states [texts, tokens, hidden]     each token's last state, for pooling into an embedding
         logits [texts, labels]             only if the model has a classifier
         bounds [texts, tokens, 2]          only if it finds answers: logits of their start and end
         tags [texts, tokens, labels]       only if it labels each token: their logits
"""

import re
import shutil
import sys
from pathlib import Path
from typing import Any, BinaryIO, Literal

import msgspec
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper
from safetensors.numpy import load_file
from tokenizers import BertWordPieceTokenizer, Tokenizer, models, pre_tokenizers, processors

from frlm_protocol.errors import ModelError
from frlm_worker.models.backend import Progress
from frlm_worker.models.inprocess.sources import Source, require
from frlm_worker.models.local.build import main
from frlm_worker.models.local.graph import CONTRIB, Builder
from frlm_worker.models.local.manifest import (
    GRAPH_FILE,
    MANIFEST_FILE,
    TOKENIZER_FILE,
    WEIGHTS_FILE,
)


class Shape(msgspec.Struct, frozen=True):
    """What is read of `config.json`."""

    model_type: Literal["bert", "roberta", "xlm-roberta"]
    num_hidden_layers: int
    num_attention_heads: int
    hidden_size: int
    max_position_embeddings: int
    layer_norm_eps: float = 1e-12
    hidden_act: Literal["gelu"] = "gelu"
    position_embedding_type: Literal["absolute"] = "absolute"
    architectures: tuple[str, ...] = ()
    id2label: dict[int, str] = {}

    @property
    def first_position(self) -> int:
        """RoBERTa counts from after the id of its padding token, which is 1."""
        return 0 if self.model_type == "bert" else 2


class _Bert(Builder):
    def __init__(self, weights: BinaryIO, shape: Shape, tensors: dict[str, NDArray[Any]]) -> None:
        super().__init__(weights)
        self._shape = shape
        self._tensors = {re.sub(r"^(bert|roberta)\.", "", n): t for n, t in tensors.items()}

    def model(self) -> onnx.ModelProto:
        x = self._embeddings()
        is_padded = self.op("Equal", self.op("ReduceMin", "mask"), self.constant(0, np.int32))
        for layer in range(self._shape.num_hidden_layers):
            x = self._layer(x, f"encoder.layer.{layer}", is_padded)
        results = {"states": x}
        if any(name.endswith("ForTokenClassification") for name in self._shape.architectures):
            results["tags"] = self._of_each_token(x, "classifier")
        elif "classifier.weight" in self._tensors:
            results["logits"] = self._classifier(x, "pooler.dense", "classifier")
        elif "classifier.out_proj.weight" in self._tensors:
            results["logits"] = self._classifier(x, "classifier.dense", "classifier.out_proj")
        elif "qa_outputs.weight" in self._tensors:
            results["bounds"] = self._of_each_token(x, "qa_outputs")
        for name, result in results.items():
            self.multi_op("Identity", (result,), [name])
        value = helper.make_tensor_value_info
        inputs = [
            value(n, TensorProto.INT32, ["texts", "tokens"]) for n in ("ids", "types", "mask")
        ]
        outputs = [value(name, TensorProto.FLOAT, None) for name in results]
        return helper.make_model(
            helper.make_graph(self.nodes, "encoder", inputs, outputs, self.constants),
            opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid(CONTRIB, 1)],
            ir_version=10,
        )

    def _embeddings(self) -> str:
        def table(name: str) -> str:
            rows = self._tensors[f"embeddings.{name}_embeddings.weight"]
            first = self._shape.first_position if name == "position" else 0
            return self.constant(rows[first:], np.float16)

        length = self.op("Shape", "ids", start=1)
        words, types, positions = (
            self.op("Cast", rows, to=TensorProto.FLOAT)
            for rows in (
                self.op("Gather", table("word"), "ids"),
                self.op("Gather", table("token_type"), "types"),
                self.op("Slice", table("position"), self.shape(0), length),
            )
        )
        return self._add_and_norm(self.op("Add", words, types), positions, "embeddings")

    def _layer(self, x: str, at: str, is_padded: str) -> str:
        parts = [f"{at}.attention.self.{part}" for part in ("query", "key", "value")]
        attended = self._attention(self._dense(x, *parts), is_padded)
        [attended] = self._dense(attended, f"{at}.attention.output.dense")
        x = self._add_and_norm(x, attended, f"{at}.attention.output")
        [wide] = self._dense(x, f"{at}.intermediate.dense")
        [narrow] = self._dense(self.op("Gelu", wide), f"{at}.output.dense")
        return self._add_and_norm(x, narrow, f"{at}.output")

    def _attention(self, projected: list[str], is_padded: str) -> str:
        """Given no mask, onnxruntime has a kernel that takes a quarter less time."""

        def branch(*mask: str) -> onnx.GraphProto:
            name, heads = f"attended.{len(self.nodes)}.{len(mask)}", self._shape.num_attention_heads
            inputs = [*projected, "", *mask]  # the biases are in already
            node = helper.make_node(
                "MultiHeadAttention", inputs, [name], domain=CONTRIB, num_heads=heads
            )
            output = helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
            return helper.make_graph([node], name, [], [output])

        return self.op("If", is_padded, then_branch=branch("mask"), else_branch=branch())

    def _classifier(self, x: str, inner: str, outer: str) -> str:
        """It reads only the first token, so floats cost nothing here."""
        first = self.op("Gather", x, self.constant(0, np.int64), axis=1)
        pooled = self.op("Tanh", self.op("Gemm", first, *self._floats(inner), transB=1))
        return self.op("Gemm", pooled, *self._floats(outer), transB=1)

    def _of_each_token(self, x: str, name: str) -> str:
        weight = self.constant(self._tensors[f"{name}.weight"].T.copy())
        bias = self.constant(self._tensors[f"{name}.bias"])
        return self.op("Add", self.op("MatMul", x, weight), bias)

    def _dense(self, x: str, *names: str) -> list[str]:
        products = self.linear(x, *(self._tensors[f"{name}.weight"] for name in names))
        biases = [self.constant(self._tensors[f"{name}.bias"]) for name in names]
        return [self.op("Add", *pair) for pair in zip(products, biases, strict=True)]

    def _add_and_norm(self, x: str, y: str, at: str) -> str:
        operands = self.op("Add", x, y), *self._floats(f"{at}.LayerNorm")
        return self.op("LayerNormalization", *operands, epsilon=self._shape.layer_norm_eps)

    def _floats(self, name: str) -> list[str]:
        return [self.constant(self._tensors[f"{name}.{part}"]) for part in ("weight", "bias")]


def _roberta_tokenizer(source: Source) -> Tokenizer:
    """Older repositories hold only its vocabulary and merges."""
    files = (str(require(source, name)) for name in ("vocab.json", "merges.txt"))
    tokenizer = Tokenizer(models.BPE.from_file(*files))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    last, first = ((name, tokenizer.get_vocab()[name]) for name in ("</s>", "<s>"))
    tokenizer.post_processor = processors.RobertaProcessing(last, first, add_prefix_space=False)
    return tokenizer


def _bert_tokenizer(source: Source) -> BertWordPieceTokenizer:
    """Older repositories hold only its vocabulary."""
    words = require(source, "vocab.txt")
    return BertWordPieceTokenizer(str(words), lowercase=b"\nThe\n" not in words.read_bytes())


def convert(source: Source, folder: Path, on_progress: Progress) -> None:
    try:
        shape = msgspec.json.decode(require(source, "config.json").read_bytes(), type=Shape)
    except msgspec.DecodeError as error:
        raise ModelError(f"it is not a plain BERT encoder: {error}") from None
    older = {"roberta": _roberta_tokenizer, "bert": _bert_tokenizer}.get(shape.model_type)
    if older and not source.find(TOKENIZER_FILE):
        older(source).save(str(folder / TOKENIZER_FILE))
    else:
        shutil.copyfile(require(source, TOKENIZER_FILE), folder / TOKENIZER_FILE)
    tensors = load_file(require(source, "model.safetensors"))
    on_progress(f"Converting {source.name}", 0, 1)
    with (folder / WEIGHTS_FILE).open("wb") as weights:
        model = _Bert(weights, shape, tensors).model()
    (folder / GRAPH_FILE).write_bytes(model.SerializeToString())
    positions = shape.max_position_embeddings - shape.first_position
    usable = msgspec.structs.replace(shape, max_position_embeddings=positions)
    (folder / MANIFEST_FILE).write_bytes(msgspec.json.encode(usable))
    on_progress(f"Converting {source.name}", 1, 1)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], convert)
