"""The folders that the user allowed, and the test that each path from the agent must pass."""

import os
from collections.abc import Sequence
from pathlib import Path

from frlm_conductor.contexts.folders import Filters, why_own
from frlm_conductor.contexts.sources import Unchosen
from frlm_protocol.errors import UsageError


class Allowed:
    def __init__(self, folders: Sequence[str]) -> None:
        self.folders = [_folder(name) for name in folders]

    def resolve(self, paths: Sequence[str]) -> list[Unchosen]:
        """Real paths inside the folders; with none, the folders. No walk leaves its folder."""
        return list(map(Unchosen, [self._resolve(path) for path in paths] or self.folders))

    def _resolve(self, path: str) -> Path:
        real = None if ".." in Path(path).parts else _real(self.folders[0] / path)
        around = [folder for folder in self.folders if real and real.is_relative_to(folder)]
        if not (real and around):
            # One message, so that it does not tell what exists outside.
            raise UsageError(
                f"{path[:200]!r} is not a file or folder in {', '.join(map(str, self.folders))}. "
                "Give a path there, absolute or relative to the first, with no '..'."
            )
        # The command line reads these when they are named. Here it is not the user who names them.
        inside = real.relative_to(max(around, key=lambda folder: len(folder.parts)))
        if why := Filters((), ()).why_not_key(str(inside)) or _why_own(real):
            raise UsageError(f"{path[:200]!r} is not read, since it is {why}")
        return real


def _folder(name: str) -> Path:
    # An agent's settings file starts the command with no shell, which would have expanded `~`.
    real = _real(Path(os.path.expanduser(name))) if name else None  # noqa: PTH111 (never raises)
    if not (real and real.is_dir()):
        raise UsageError(f"{name!r} is not a folder on this machine. Name the folders to allow.")
    if why := _why_own(real):
        raise UsageError(f"{name!r} is {why}, with its keys and every trace. Name another folder.")
    return real


def _real(path: Path) -> Path | None:
    try:
        return path.resolve(strict=True)
    except (OSError, RuntimeError, ValueError):  # before Python 3.13, a loop is a RuntimeError
        return None


def _why_own(real: Path) -> str | None:
    return next(filter(None, map(why_own, (real, *real.parents))), None)
