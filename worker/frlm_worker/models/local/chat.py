"""Between text and tokens: the model's chat template and its tokenizer."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from frlm_worker.models.inprocess.encoding import ChatEncoder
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


class Chat(ChatEncoder):
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self._template = compile_template(manifest.chat_template)
        self._template_tokens = manifest.template_tokens
        self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        added = self._tokenizer.get_added_tokens_decoder().values()
        super().__init__(token.content for token in added)

    def decode(self, tokens: Sequence[int]) -> str:
        text: str = self._tokenizer.decode(tokens, skip_special_tokens=True)
        return text

    def _render(self, messages: list[dict[str, str]]) -> str:
        return self._template.render(
            messages=messages, add_generation_prompt=True, **self._template_tokens
        )

    def _tokenise(self, text: str) -> list[int]:
        tokens: list[int] = self._tokenizer.encode(text, add_special_tokens=False).ids
        return tokens
