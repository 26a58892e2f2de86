"""A call to `tool:embedding`. The name fixes the model, so all workers' vectors are comparable.

The prompt is the texts, with a NUL between each two. The reply is the base64 of their vectors, as
signed bytes. Only a vector's direction counts.
"""

from collections.abc import Iterable

from frlm_protocol.calls import TOOL_PREFIX

EMBEDDER = f"{TOOL_PREFIX}embedding"
MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SMALL_MODEL = "ibm-granite/granite-4.0-350m"  # the embedded chat model, whose workers embed too
DIMENSIONS = 384
MAX_TEXTS = 32
SEPARATOR = "\0"


def prompt_of(texts: Iterable[str]) -> str:
    return SEPARATOR.join(text.replace(SEPARATOR, " ") for text in texts)
