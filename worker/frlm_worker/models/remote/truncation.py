"""Tells, from a server's count of input tokens, that it cut a prompt short without saying so."""

import re

from frlm_protocol.calls import BYTES_PER_TOKEN, Request, Usage
from frlm_protocol.tokens import cautious_tokens

MIN_WINDOW_TOKENS = 256
# Tokenizers in use join no two of these, so each is at least a token. The share is a margin.
_PIECE = re.compile(r"[^\s\d]+|\d{1,3}")
_LEAST_SHARE = 0.8
_OLLAMA_WINDOWS = [2**power for power in range(11, 19)]
# Ollama cuts to its window or, in later versions, to half of it and half of the tokens it keeps.
_OLLAMA_FULL = {window - spare for window in _OLLAMA_WINDOWS for spare in (0, 1)}
_OLLAMA_HALF = {window // 2 + kept for window in _OLLAMA_WINDOWS for kept in (2, 3)}


def was_cut(request: Request, usage: Usage, *, by_ollama: bool) -> bool:
    read = usage.input_tokens
    if usage.estimated or read < MIN_WINDOW_TOKENS:
        return False
    at_a_cut = by_ollama and (read in _OLLAMA_FULL or read in _OLLAMA_HALF)
    if not at_a_cut and request.size_bytes() <= read * BYTES_PER_TOKEN:
        return False
    text = "".join(turn.content for turn in request.chat())
    if at_a_cut and cautious_tokens(text.encode()) > read * (1.25 if read in _OLLAMA_HALF else 1):
        return True
    return read < _LEAST_SHARE * len(_PIECE.findall(text))
