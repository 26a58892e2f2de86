"""Where built models are kept, and how a missing one comes to be built.

Building happens in a child process. So cancelling stops a download at once, nothing that the
hub's client prints reaches the terminal, and the memory that conversion takes is given back.
"""

import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

import msgspec
import platformdirs
import trio

from frlm_protocol.errors import ModelError, UsageError
from frlm_worker.models.backend import Progress
from frlm_worker.models.local.manifest import FORMAT_VERSION, MANIFEST_FILE

Report = tuple[str, int, int] | str  # a line of the builder's output: progress, or why it failed

REPO_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
SOURCE_SUFFIXES = (".json", ".jinja", ".safetensors")
BUILDER = f"{__package__}.build"  # the module that builds a language model
CLEAN_UP_S = 1  # for a cancelled builder to delete its partial files


async def ensure_built(name: str, on_progress: Progress, module: str = BUILDER) -> Path:
    """The folder of the built model. If it is there already, no network is touched."""
    source, entry = locate(name)
    if not os.path.exists(entry / MANIFEST_FILE):  # noqa: ASYNC240, PTH110
        failure = await _run_builder(module, source, entry, on_progress)
        if failure is not None:
            raise ModelError(f"cannot use local:{name}: {failure}")
    return entry


def locate(name: str) -> tuple[str, Path]:
    """The model's source (an absolute path, or a repository's name), and its cache entry."""
    try:
        folder = Path(name).expanduser()
        if folder.is_dir():
            source, revision = str(folder.resolve()), _fingerprint(folder)
            if not (folder / "config.json").is_file():
                raise UsageError(f"{name} has no config.json; name a Hugging Face model's folder")
        elif REPO_NAME.fullmatch(name):
            source, revision = name, "main"
        else:
            raise UsageError(f"{name!r} is neither a folder nor a Hugging Face OWNER/NAME")
    except (OSError, RuntimeError) as error:
        raise UsageError(f"cannot read the model folder {name!r}: {error}") from None
    root = os.environ.get("FRLM_MODEL_CACHE") or platformdirs.user_cache_path("frlm") / "models"
    model = f"{Path(source).name[:40]}-{_digest(source)}"
    return source, Path(root).absolute() / f"v{FORMAT_VERSION}" / model / revision


def weights_of(name: str) -> str | None:
    """Tells the present state of a model's folder from any other. None for a repository's name."""
    folder = Path(name).expanduser()
    return _digest((str(folder.resolve()), _fingerprint(folder))) if folder.is_dir() else None


def _fingerprint(folder: Path) -> str:
    files = {path.name: path.stat() for path in folder.iterdir() if path.suffix in SOURCE_SUFFIXES}
    return _digest(sorted((name, stat.st_size, stat.st_mtime_ns) for name, stat in files.items()))


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


async def _run_builder(module: str, source: str, entry: Path, on_progress: Progress) -> str | None:
    """Returns why the build failed, if it did."""
    # -P keeps a user's own numpy.py, in the current folder, from being imported.
    builder = await trio.lowlevel.open_process(
        [sys.executable, "-P", "-m", module, source, str(entry)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # Ctrl-C reaches it once, through us
    )
    assert builder.stdout is not None
    failure, unfinished = None, b""
    try:
        async for data in builder.stdout:
            *lines, unfinished = (unfinished + data).split(b"\n")
            for line in lines:
                report: Report = msgspec.json.decode(line, type=Report)
                if isinstance(report, str):
                    failure = report
                else:
                    on_progress(*report)
        status = await builder.wait()
    finally:
        builder.terminate()
        with trio.CancelScope(shield=True):
            with trio.move_on_after(CLEAN_UP_S):
                await builder.wait()
            builder.kill()
            await builder.wait()
            await builder.stdout.aclose()
    if failure is None and status != 0:
        return f"its conversion ended with status {status}; check that there is memory to spare"
    return failure
