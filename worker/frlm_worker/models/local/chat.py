"""Between text and tokens: the model's chat template and its tokenizer."""

import json
import re
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from frlm_protocol.calls import Turn
from frlm_worker.models.local.manifest import TOKENIZER_FILE, Manifest


def compile_template(source: str) -> Template:
    """A template comes with the model, so it is a stranger's code and runs in Jinja's sandbox.

    It gets no clock: a prompt that held today's date would change a request's answer.
    """

    def raise_exception(message: str) -> NoReturn:
        raise TemplateError(message)

    def tojson(value: object, **options: Any) -> str:
        return json.dumps(value, **{"ensure_ascii": False, **options})

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = tojson
    return environment.from_string(source, {"raise_exception": raise_exception})


class Chat:
    """Only the template can produce a control token. In a turn, the same spelling stays text."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self._template = compile_template(manifest.chat_template)
        self._template_tokens = manifest.template_tokens
        self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        added = self._tokenizer.get_added_tokens_decoder().values()
        controls = [re.escape(token.content) for token in added if token.content[1:].strip()]
        self._control_start = re.compile(f"(?={'|'.join(controls) or '(?!)'}).", re.DOTALL)
        # A seam goes inside each such spelling, and the two sides are tokenised apart.
        self._seam = secrets.token_hex(16)

    def encode_turns(self, turns: Sequence[Turn]) -> list[int]:
        """The tokens up to where the assistant's reply begins."""
        messages = [{"role": turn.role, "content": self._defuse(turn.content)} for turn in turns]
        text = self._template.render(
            messages=messages, add_generation_prompt=True, **self._template_tokens
        )
        return self._encode(text)

    def encode_text(self, text: str) -> list[int]:
        return self._encode(self._defuse(text))

    def decode(self, tokens: Sequence[int]) -> str:
        text: str = self._tokenizer.decode(tokens, skip_special_tokens=True)
        return text

    def _defuse(self, text: str) -> str:
        return self._control_start.sub(rf"\g<0>{self._seam}", text)

    def _encode(self, text: str) -> list[int]:
        return [
            token
            for piece in text.split(self._seam)
            for token in self._tokenizer.encode(piece, add_special_tokens=False).ids
        ]
