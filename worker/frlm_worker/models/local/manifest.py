"""What a built model's folder holds. Reading it needs no heavy import."""

from pathlib import Path

import msgspec
from msgspec import Struct

from frlm_protocol.errors import ModelError
from frlm_worker.models.local.architecture import Architecture

FORMAT_VERSION = 3  # raise it with any change to these files, and every model is built again
MANIFEST_FILE = "manifest.json"
GRAPH_FILE = "graph.onnx"
WEIGHTS_FILE = "weights.bin"
EMBEDDINGS_FILE = "embeddings.npy"
TOKENIZER_FILE = "tokenizer.json"

LANES = 8  # the most calls that advance together
MAX_OUTPUT_TOKENS = 2048  # about what two cores write in half of the default query timeout


class Manifest(Struct, frozen=True):
    architecture: Architecture
    chat_template: str
    template_tokens: dict[str, str]  # `bos_token` and its like, which a template may name
    stop_ids: list[int]
    longest_token_bytes: int

    @staticmethod
    def read(folder: Path) -> "Manifest":
        try:
            return msgspec.json.decode((folder / MANIFEST_FILE).read_bytes(), type=Manifest)
        except (OSError, msgspec.DecodeError) as error:
            raise ModelError(f"{folder} is damaged ({error}); delete it to rebuild it") from None

    def write(self, folder: Path) -> None:
        (folder / MANIFEST_FILE).write_bytes(msgspec.json.encode(self))
