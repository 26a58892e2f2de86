"""What service managers have in common, and installing under one: wholly, or not at all."""

import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from frlm.services.service import STOP_TIMEOUT_S, Service
from frlm_protocol.atomic import write_private
from frlm_protocol.errors import FrlmError, UsageError

COMMAND_TIMEOUT_S = STOP_TIMEOUT_S + 30


class ServiceError(FrlmError):
    """The service manager is absent, or would not do as asked."""


@dataclass(frozen=True)
class State:
    running: bool
    detail: str  # in the manager's own words


class Manager(Protocol):
    advice: str  # how to keep a service running while its user is logged out
    unit_mode: int

    def paths(self, role: str) -> Sequence[Path]:
        """Every file that a service may have. Its unit is first; its variables are in the last."""

    def render(self, service: Service) -> Mapping[Path, str]:
        """The files that this one has. Raises UsageError for text that they cannot hold."""

    def require(self) -> None:
        """Raises ServiceError, with what to do instead, if the manager does not answer."""

    def start(self, role: str) -> None:
        """Starts it afresh from its files, now and at each login."""

    def stop(self, role: str) -> None:
        """Waits for it to end, and keeps it from starting again."""

    def state(self, role: str) -> State: ...

    def runs_in(self, role: str, home: Path) -> bool:
        """Whether it is installed with that FRLM_HOME. Only its files are read."""

    def logs(self, role: str) -> str:
        """A command that shows its log."""


def is_installed(manager: Manager, role: str) -> bool:
    return manager.paths(role)[0].exists()


def render(manager: Manager, service: Service) -> dict[Path, bytes]:
    try:
        return {path: text.encode() for path, text in manager.render(service).items()}
    except UnicodeEncodeError:
        raise UsageError("a service's arguments, folders and variables must be UTF-8") from None


def install(manager: Manager, service: Service) -> None:
    """Replaces any service of the same role. On a failure, that one is put back."""
    role, files = service.role, render(manager, service)
    manager.require()
    paths = manager.paths(role)
    try:
        before = {path: path.read_bytes() for path in paths if path.exists()}
        try:
            _store(paths, files)
            paths[0].chmod(manager.unit_mode)
            manager.start(role)
        except BaseException:
            with suppress(ServiceError):
                manager.stop(role)
            _store(paths, before)
            if before:
                paths[0].chmod(manager.unit_mode)
                with suppress(ServiceError):
                    manager.start(role)
            raise
    except OSError as error:
        raise _unwritable(paths[0], error) from error


def uninstall(manager: Manager, role: str) -> None:
    manager.require()
    manager.stop(role)
    paths = manager.paths(role)
    try:
        _store(paths, {})
    except OSError as error:
        raise _unwritable(paths[0], error) from error


def call(*command: str) -> str:
    """Runs one of the service manager's commands, and gives its output."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=COMMAND_TIMEOUT_S,
        )
    except OSError as error:
        raise ServiceError(f"cannot run {command[0]}: {error.strerror}") from error
    except subprocess.TimeoutExpired:
        raise ServiceError(f"`{' '.join(command)}` took over {COMMAND_TIMEOUT_S} s") from None
    if done.returncode:
        why = " ".join(done.stderr.split()) or f"status {done.returncode}"
        raise ServiceError(f"`{' '.join(command)}` failed: {why}")
    return done.stdout


def _store(paths: Sequence[Path], files: Mapping[Path, bytes]) -> None:
    """Leaves exactly `files` at `paths`. They hold an invite and keys, so each has mode 0600."""
    for path in paths:
        if path not in files:
            path.unlink(missing_ok=True)
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        write_private(path, files[path])


def _unwritable(unit: Path, error: OSError) -> ServiceError:
    return ServiceError(
        f"cannot change {unit}: {error.strerror}; check that folder's owner and free space"
    )
