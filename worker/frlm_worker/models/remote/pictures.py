"""Which models take pictures, where their server does not say, and how a picture is sent."""

import base64

from frlm_protocol.calls import Request
from frlm_protocol.patterns import deferred

MEDIA_TYPE = "image/jpeg"
_SEEING = deferred(
    r"(?<![a-z])vlm?(?![a-z])|vision|llava|pixtral|smolvlm|internvl|gemma-?[34](?!\W*(1b|270m))"
    r"|llama-?4|claude|gemini|grok-[4-9]|gpt-?(4o|4\.[1-9]|4-turbo|[5-9])|(?<![\w-])o(3|4-mini)$"
)


def sees_by_name(name: str) -> bool:
    return bool(_SEEING.search(name.lower()))


def encoded_picture(request: Request) -> str | None:
    return base64.b64encode(request.picture).decode() if request.picture else None
