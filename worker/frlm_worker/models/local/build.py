"""Builds one cache entry: `python -m frlm_worker.models.local.build SOURCE ENTRY`.

Each line of its output is a `cache.Report`, as JSON.
"""

import json
import os
import shutil
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from tokenizers import Tokenizer

from frlm_protocol.errors import ModelError
from frlm_worker.models.backend import Progress
from frlm_worker.models.inprocess.sources import (
    Folder,
    Repository,
    Source,
    require,
    require_weights,
)
from frlm_worker.models.local.architecture import read_architecture
from frlm_worker.models.local.cache import Report
from frlm_worker.models.local.chat import compile_template
from frlm_worker.models.local.graph import write_graph
from frlm_worker.models.local.manifest import MANIFEST_FILE, TOKENIZER_FILE, Manifest

MAX_FAILURE_CHARS = 400

Convert = Callable[[Source, Path, Progress], None]  # fills an entry; by default, a language model's


def build(
    source: Source, entry: Path, on_progress: Progress, convert: Convert | None = None
) -> None:
    """The entry appears whole or not at all, and one process builds it while others wait."""
    entry.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(entry.parent / "lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        on_progress(f"Waiting for another process to prepare {source.name}", 0, 1)
        lock.acquire()
    staging = entry.parent / "partial"
    try:
        if (entry / MANIFEST_FILE).exists():
            return
        # What an interrupted build left, and builds of weights that have since changed.
        for stale in filter(Path.is_dir, entry.parent.iterdir()):
            shutil.rmtree(stale)
        staging.mkdir()
        (convert or _convert)(source, staging, on_progress)
        for path in staging.iterdir():
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        staging.rename(entry)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        lock.release()


def _convert(source: Source, folder: Path, on_progress: Progress) -> None:
    # The small files come first, so that a model is refused before its weights are downloaded.
    manifest = _describe(source)
    write_graph(
        manifest.architecture,
        require_weights(source),
        folder,
        lambda done, total: on_progress(f"Converting {source.name}", done, total),
    )
    shutil.copyfile(require(source, TOKENIZER_FILE), folder / TOKENIZER_FILE)
    manifest.write(folder)


def _describe(source: Source) -> Manifest:
    config = json.loads(require(source, "config.json").read_bytes())
    architecture = read_architecture(config)
    settings = _settings(source, "tokenizer_config.json")
    template = _chat_template(source, settings)
    compile_template(template)
    vocabulary = Tokenizer.from_file(str(require(source, TOKENIZER_FILE))).get_vocab()
    named = {
        name: token["content"] if isinstance(token, dict) else token
        for name in ("bos_token", "eos_token", "pad_token", "unk_token")
        if (token := settings.get(name))
    }
    stops = _settings(source, "generation_config.json").get(
        "eos_token_id", config.get("eos_token_id")
    )
    stops = [
        vocabulary.get(named.get("eos_token", "")),
        *(stops if isinstance(stops, list) else [stops]),
    ]
    stop_ids = [stop for stop in dict.fromkeys(stops) if stop is not None]
    if not stop_ids:
        raise ModelError("it names no eos_token, so its replies would never end")
    longest_token_bytes = max(len(token.encode()) for token in vocabulary)
    return Manifest(architecture, template, named, stop_ids, longest_token_bytes)


def _chat_template(source: Source, settings: dict[str, Any]) -> str:
    if path := source.find("chat_template.jinja"):
        return path.read_text(encoding="utf-8")
    template = settings.get("chat_template")
    if isinstance(template, list):
        template = {item["name"]: item["template"] for item in template}.get("default")
    if not isinstance(template, str):
        raise ModelError("it has no chat template; choose an instruction-tuned model")
    return template


def _settings(source: Source, filename: str) -> dict[str, Any]:
    path = source.find(filename)
    return json.loads(path.read_bytes()) if path else {}


def main(name: str, entry: str, convert: Convert | None = None) -> None:
    def report(line: Report) -> None:
        print(json.dumps(line), flush=True)

    def on_progress(what: str, done: int, total: int) -> None:
        report((what, done, total))

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, and so clean up
    try:
        source = Folder(Path(name)) if Path(name).is_absolute() else Repository(name, on_progress)
        build(source, Path(entry), on_progress, convert)
    except Exception as error:  # tokenizers and safetensors raise nothing narrower
        cause = str(error) if isinstance(error, ModelError) else f"{type(error).__name__}: {error}"
        report(" ".join(cause.split())[:MAX_FAILURE_CHARS])
        sys.exit(1)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
