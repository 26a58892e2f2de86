"""launchd agents, on macOS."""

import os
import plistlib
import re
import shlex
import time
from pathlib import Path
from xml.parsers.expat import ExpatError

from frlm.services.manager import COMMAND_TIMEOUT_S, ServiceError, State, call
from frlm.services.service import RESTART_PAUSE_S, STOP_TIMEOUT_S, Service
from frlm_protocol.errors import UsageError

_POLL_S = 0.2


class Launchd:
    advice = "It runs while you are logged in to this Mac, and starts again at each login."
    unit_mode = 0o600

    def paths(self, role: str) -> tuple[Path]:
        return (Path.home() / "Library" / "LaunchAgents" / f"{_label(role)}.plist",)

    def render(self, service: Service) -> dict[Path, str]:
        agent = {
            "Label": _label(service.role),
            "ProgramArguments": [str(service.program), service.role, *service.arguments],
            "WorkingDirectory": str(service.folder),
            "EnvironmentVariables": {"FRLM_HOME": str(service.home), **service.variables},
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ThrottleInterval": RESTART_PAUSE_S,
            "ExitTimeOut": STOP_TIMEOUT_S,
            "ProcessType": "Interactive",  # else launchd throttles its CPU and disk
            "StandardErrorPath": str(_log(service.role)),
        }
        try:
            text = plistlib.dumps(agent).decode()
        except ValueError:
            text = None
        # plistlib turns a carriage return into a newline without a word.
        if text is None or plistlib.loads(text.encode()) != agent:
            raise UsageError(
                "a launchd agent holds only UTF-8 text without control characters; "
                "take them out of the arguments, folders and variables"
            )
        return {self.paths(service.role)[0]: text}

    def require(self) -> None:
        try:
            call("launchctl", "print", _domain())
        except ServiceError as error:
            raise ServiceError(
                f"launchd has no session for this user ({error}), so nothing was changed. "
                "Log in at the Mac's screen once, or run the same frlm command under tmux."
            ) from error

    def start(self, role: str) -> None:
        self.stop(role)
        call("launchctl", "enable", _target(role))
        call("launchctl", "bootstrap", _domain(), str(self.paths(role)[0]))

    def stop(self, role: str) -> None:
        if _describe(role) is None:
            return
        complaint = ""
        try:
            call("launchctl", "bootout", _target(role))
        except ServiceError as error:  # which it also says of an agent that is still draining
            complaint = f" ({error})"
        deadline = time.monotonic() + COMMAND_TIMEOUT_S
        while _describe(role) is not None:
            if time.monotonic() > deadline:
                raise ServiceError(f"the {role} did not stop in {COMMAND_TIMEOUT_S} s{complaint}")
            time.sleep(_POLL_S)

    def state(self, role: str) -> State:
        found = re.search(r"(?m)^\s*state = (.+)$", _describe(role) or "")
        detail = found[1] if found else "not loaded"
        return State(detail == "running", detail)

    def runs_in(self, role: str, home: Path) -> bool:
        try:
            agent = plistlib.loads(self.paths(role)[0].read_bytes())
            return bool(agent["EnvironmentVariables"]["FRLM_HOME"] == str(home))
        except (OSError, ValueError, LookupError, ExpatError):
            return False

    def logs(self, role: str) -> str:
        return shlex.join(["tail", str(_log(role))])


def _label(role: str) -> str:
    return f"frlm.{role}"


def _domain() -> str:
    return f"gui/{os.getuid()}"


def _target(role: str) -> str:
    return f"{_domain()}/{_label(role)}"


def _log(role: str) -> Path:
    return Path.home() / "Library" / "Logs" / f"frlm-{role}.log"


def _describe(role: str) -> str | None:
    """None for an agent that is not loaded."""
    try:
        return call("launchctl", "print", _target(role))
    except ServiceError:
        return None
