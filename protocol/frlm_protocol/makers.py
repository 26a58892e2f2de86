"""Closed models, which only their makers host: whoever serves one passes the call on, and pays.

They are known by name, without the price list, which is slow to import.
"""

import re
from typing import NamedTuple

# By genai-prices' id for a price list that has them, how the models' names begin.
_FAMILIES = {
    "openai": r"(ft:)?(chat)?gpt-?([3-9]|audio|chat|image|realtime)|o[134](?![\w.])|codex-mini",
    "anthropic": r"claude",
    "google": r"gemini",
    "x-ai": r"grok-(?![12]$)",
    "aws": r"nova-(\d+-)?(micro|lite|pro|premier)",
    "perplexity": r"sonar(-pro|-reasoning|-deep|$)",
    "mistral": r"(mistral|magistral|devstral)-medium",
    "openrouter": r"qwen[\d.]*-((coder|vl)-)?(max|plus|turbo|flash)(?!-next)",
}
# Gateways put a route first: `openai/`, `bedrock/us.anthropic.`, `azure-`, `openai:`.
_ROUTE = (
    r"(.*/)?([a-z_-]+[.:])*?"
    r"((azure|aws|bedrock|vertex|databricks|openai|anthropic|google|xai)[_-]+)*"
)
# Open models are often named after the closed one that taught them, but they give a size or format.
_OPEN = r"(?<![a-z\d])(\d+x)?[\d.]+b\b|gguf|gptq|awq|mlx|distill|4all|\d-?bit|\bi?q\d_|fp8"
_CLOSED_ANYWAY = r"\bft:|gemini-(1.5-flash|flash-1.5)-8b"


class ClosedModel(NamedTuple):
    price_list: str
    name: str  # without a gateway's route


def closed_model(name: str) -> ClosedModel | None:
    name = name.lower()
    if re.search(_OPEN, name.rpartition("/")[2]) and not re.search(_CLOSED_ANYWAY, name):
        return None
    for price_list, family in _FAMILIES.items():
        if match := re.fullmatch(rf"{_ROUTE}(?P<name>({family})[^/]*)", name):
            return ClosedModel(price_list, match["name"])
    return None
