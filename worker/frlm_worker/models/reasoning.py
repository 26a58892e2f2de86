"""Models that reason before they answer: their marks, and the temperature that they need."""

import re

from frlm_protocol.calls import Request

# What opens the reasoning, and what closes it.
MARKS = {
    "<think>": "</think>",
    "<thought>": "</thought>",  # EXAONE Deep, and Gemini's OpenAI-style API
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",  # Mistral
    "\u25c1think\u25b7": "\u25c1/think\u25b7",  # Kimi
    "<|channel>thought": "<channel|>",  # Gemma
    "<|channel|>": "<|channel|>final<|message|>",  # gpt-oss, whose answer is its last channel
}
_ANY_MARK = re.compile(f"[{re.escape(''.join(mark[0] for mark in MARKS))}]")  # a first character
_GPT_OSS_TURN = "<|start|>assistant"
# As their makers advise. At 0 these models tend to repeat themselves until the cap.
_TEMPERATURES = {"qwen-?3|qwq|deepseek-r1|smollm3": 0.6, "magistral": 0.7, "gpt-?oss": 1.0}


def without_thinking(text: str, request: Request) -> str:
    if not _ANY_MARK.search(text):
        return text
    for opening, closing in MARKS.items():
        if text.lstrip().startswith(opening):
            return text.partition(closing)[2].lstrip()
    # Some templates open the reasoning themselves. But a reply may also speak of the mark, after
    # a space or a quote, or copy one from its prompt.
    for opening, closing in MARKS.items():
        if (
            closing in text
            and (mark := re.search(rf"(?<![ `'\"]){re.escape(closing)}", text))
            and opening not in text[: mark.start()]
            and not any(closing in turn.content for turn in request.chat())
        ):
            return text[mark.end() :].lstrip()
    return text


def skipping_thinking(prompt: str) -> str:
    """A rendered prompt, with what makes a model whose template has no switch answer at once."""
    if prompt.endswith(_GPT_OSS_TURN):
        return prompt + MARKS["<|channel|>"]
    for opening, closing in MARKS.items():
        if prompt.rstrip().endswith(opening):
            return f"{prompt}{closing}\n\n"
    return prompt


def thinking_temperature(model: str) -> float | None:
    """None for a model that is not known to reason."""
    known = _TEMPERATURES.items()
    return next((value for names, value in known if re.search(names, model.lower())), None)
