"""What the bulk functions do when the only model is the embedded one, which labels badly.

Labels    labelling → vectors, guessing (from names) or learning (from examples)
Themes    grouping → vectors
Fields    copying → forms → mentions, and then the `reader` tool
"""

from frlm_protocol.embeddings import EMBEDDER, SMALL_MODEL
from frlm_protocol.sessions import Window
from frlm_worker.runtime.arguments import checked_model
from frlm_worker.runtime.session import current


def is_embedded(model: str | None) -> bool:
    """Whether only the embedded chat model may answer, and its tools are there."""
    look_up = current().channel.look_up
    if set(look_up(Window(checked_model(model))).data) != {SMALL_MODEL.encode()}:
        return False
    return bool(look_up(Window(EMBEDDER)).data)
