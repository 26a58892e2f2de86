"""The command line. Its modules import the rest of frlm only inside a command, to start fast."""

import atexit
import gc
import os
import resource
import sys
from collections import UserDict
from contextlib import suppress
from importlib import import_module
from itertools import takewhile
from typing import Any

import click

from frlm.cli.terminal import guard_streams, has_shown_json, say, show_json
from frlm_protocol.errors import FrlmError, LinkClosed, UsageError

DOWN = 4
INTERRUPTED = 130
_OPEN_FILES = 10_240  # what macOS really allows when it reports no limit
_MODULES = {
    **dict.fromkeys(("ask", "run", "resume", "attach", "cancel"), "running"),
    **dict.fromkeys(("drain", "invite", "join", "revoke"), "invites"),
    **{name: name for name in ("chat", "cluster", "conductor", "console", "doctor", "inspect")},
    **{name: name for name in ("mcp", "pods", "programs", "receipts", "service", "status")},
    **{name: name for name in ("token", "users", "validator", "worker")},
    "trace": "traces",
}


class _Commands(UserDict[str, Any]):
    """Holds the name of each command's module, and imports that when the command is wanted."""

    def __getitem__(self, name: str) -> Any:
        return getattr(import_module(f"frlm.cli.{self.data[name]}"), name)


@click.group(
    commands=_Commands(_MODULES),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="frlm")
def frlm() -> None:
    """Answer questions over more text than a model can read, on the machines you have.

    \b
    Example:
      frlm ask "Which outages mention DNS?" logs/

    \b
    For completion with Tab in bash (zsh and fish are alike):
      eval "$(_FRLM_COMPLETE=bash_source frlm)"
    """


def main() -> None:
    tune_process()
    is_written = guard_streams()
    status: list[int] = []
    atexit.register(_exit_at_once, status)  # before any other, so that it runs after them
    code = _exit_status()
    status.append(code if is_written() else 1)
    sys.exit(status[0])


def _exit_at_once(status: list[int]) -> None:
    """Python would go on to free every object, which takes a twentieth of a short run."""
    if status:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status[0])


def tune_process() -> None:
    # Each link and each call in flight holds a socket, and some systems allow only 256 at first.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else hard
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    # A batch keeps many objects alive and makes few cycles, so frequent collections only cost.
    gc.set_threshold(200_000, 20, 20)


def _exit_status() -> int:
    try:
        return int(frlm.main(standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "frlm"
        return _fail(f"{' '.join(error.format_message().split())} See `{command} --help`.", 2)
    except FrlmError as error:
        is_down = isinstance(error, LinkClosed)
        return _fail(str(error), 2 if isinstance(error, UsageError) else DOWN if is_down else 1)
    except click.Abort:
        _show_error("interrupted", INTERRUPTED)
        return INTERRUPTED


def _fail(message: str, status: int) -> int:
    say(f"frlm: {message}")
    _show_error(message, status)
    return status


def _show_error(message: str, status: int) -> None:
    """It looks for --json itself, since the error may be that the arguments do not parse."""
    if "--json" in takewhile("--".__ne__, sys.argv) and not has_shown_json():
        kind = {2: "refused", DOWN: "down", INTERRUPTED: "interrupted"}.get(status, "failed")
        show_json({"status": kind, "error": message})
