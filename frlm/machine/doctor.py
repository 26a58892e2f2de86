"""The table of checks, and running them all: one fault never hides another."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from frlm import settings
from frlm.home import Home
from frlm.machine import checks
from frlm.machine.checks import Fault, Subject
from frlm.nodes.worker import OnPreparing
from frlm_protocol.errors import FrlmError, StorageError, UsageError
from frlm_protocol.runs import Options
from frlm_worker.models.specs import EMBEDDED
from frlm_worker.pods.image import is_built


class Check(NamedTuple):
    name: str
    look: Callable[[Subject], Awaitable[str]]
    mend: str


@dataclass(frozen=True)
class Finding:
    check: str
    ok: bool
    detail: str
    mend: str | None = None


_MEND_DISK = "Free some space, or set FRLM_HOME to a folder of your own on a local disk."


def _table(home: Home, options: Options, code: str | None, pods: bool) -> Iterator[Check]:
    yield Check("disk", checks.writable, _MEND_DISK)
    yield Check("store", checks.store, "If it is damaged, move journal.db aside to start afresh.")
    yield Check("keys", checks.keys, "Make yourself the owner of FRLM_HOME's keys folder.")
    yield Check("settings", checks.saved_settings, "Correct that setting, or remove it.")
    yield Check(
        "clock",
        checks.clock,
        "Turn on network time: `timedatectl set-ntp true`, or Date & Time in System Settings.",
    )
    yield Check(
        "sandbox",
        checks.sandbox,
        "See docs/sandbox.md for what the system needs. Until then, run only programs you trust.",
    )
    if pods or is_built(home.pods):
        yield Check("pods", checks.pods, "See docs/pods.md for what the host needs.")
    for spec in _specs(options):
        yield Check(
            "model", partial(checks.model, spec), "Check the spec, its server and the server's key."
        )
    yield Check("conductor", checks.conductor, "Read its log, then restart `frlm conductor`.")
    for url in _relays(home):
        yield Check("relay", partial(checks.relay, url), checks.MEND_RELAY)
    if code is not None:
        yield Check(
            "invite",
            partial(checks.invite, code),
            "Run `frlm conductor --listen 0.0.0.0:7465` there, let that port through its "
            "firewall, and copy a new `frlm invite`.",
        )


async def examine(
    code: str | None,
    model: tuple[str, ...],
    root: str | None,
    pods: bool,
    on_preparing: OnPreparing,
) -> list[Finding]:
    try:
        home = Home()
    except StorageError as error:  # every other check stands on it
        return [Finding("disk", False, str(error), _MEND_DISK)]
    try:
        options = settings.resolve(home, {"model": model, "root": root})
    except UsageError:  # which the settings' check reports
        options = Options(model=model, root=root)
    subject = Subject(home, options, on_preparing)
    return [await _run(check, subject) for check in _table(home, options, code, pods)]


def _relays(home: Home) -> tuple[str, ...]:
    try:
        listening = home.listening() if home.has_conductor() else None
    except (FrlmError, OSError):  # which the conductor's check reports
        return ()
    return listening.relays if listening else ()


def _specs(options: Options) -> list[str]:
    return [spec for spec in dict.fromkeys((*options.model, options.root)) if spec] or [EMBEDDED]


async def _run(check: Check, subject: Subject) -> Finding:
    try:
        return Finding(check.name, True, await check.look(subject))
    except (FrlmError, OSError) as error:
        mend = error.mend if isinstance(error, Fault) else check.mend
        return Finding(check.name, False, str(error).strip(), mend)
