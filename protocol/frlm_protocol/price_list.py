"""Finds a hosted model in genai-prices, which has its prices and its window."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING

from frlm_protocol.makers import ClosedModel, closed_model

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo


@lru_cache(maxsize=1024)
def listed_model(name: str, server: str | None) -> "ModelInfo | None":
    """The model as its server publishes it or else, for a closed model, as its maker does.

    The first call is slow, so make it from a thread.
    """
    from genai_prices.data_snapshot import get_snapshot

    places: list[tuple[str, str | None, str | None]] = [(name, None, server or "")]
    if closed := closed_model(name):
        places += [(spelling, closed.price_list, None) for spelling in _spellings(closed)]
    for spelling, price_list, url in places:
        try:
            return get_snapshot().find_provider_model(spelling, None, price_list, url)[1]
        except LookupError:
            continue
    return None


def _spellings(closed: ClosedModel) -> list[str]:
    """The name as a gateway has it, and then as the maker's price list may."""
    # Ollama's `:cloud`, OpenRouter's `:nitro`, Vertex's `@20250929` and Bedrock's `-v1:0`.
    plain = re.sub(r"(-v\d+)?[:@][\w.-]+$", "", closed.name)
    match closed.price_list:
        case "anthropic":
            return [plain.replace(".", "-")]
        case "aws":
            return [f"{region}amazon.{plain}-v1:0" for region in ("", "regional.")]
        case "openrouter":
            return [f"qwen/{plain}"]
        case _:
            return [closed.name, plain.replace("gpt-35", "gpt-3.5")]  # as Azure has it
