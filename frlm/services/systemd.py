"""systemd's units. Each setting has quoting rules of its own, so each has a function here."""

import re
from pathlib import Path

import platformdirs

from frlm.services.manager import ServiceError, State, call
from frlm.services.service import RESTART_PAUSE_S, STOP_TIMEOUT_S, Service
from frlm_protocol.errors import UsageError

SYSTEM_UNITS = Path("/etc/systemd/system")
_AFTER_NETWORK = "Wants=network-online.target\nAfter=network-online.target\n"
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")

# Status 2 is bad usage or a refused invite, which no restart mends. `mixed` sends SIGTERM to frlm
# alone, so that its sandboxes live while it drains.
_UNIT = """\
[Unit]
Description=frlm {role}
{network}
[Service]
Type=exec
ExecStart={command}
WorkingDirectory={folder}/
{environment}
Restart=on-failure
RestartSec={restart_pause_s}
RestartPreventExitStatus=2
KillMode=mixed
TimeoutStopSec={stop_timeout_s}

[Install]
WantedBy={target}
"""


class Systemd:
    def __init__(self, *, system: bool = False) -> None:
        self._system = system
        self._scope = () if system else ("--user",)
        # A system unit holds no key, and its user's commands look in it for their FRLM_HOME.
        self.unit_mode = 0o644 if system else 0o600
        self.advice = (
            "It starts at boot."
            if system
            else "To start it at boot and keep it after you log out, run: loginctl enable-linger"
        )

    def paths(self, role: str) -> tuple[Path, Path]:
        own = platformdirs.user_config_path() / "systemd" / "user"
        unit = (SYSTEM_UNITS if self._system else own) / _name(role)
        return unit, unit.with_suffix(".env")

    def render(self, service: Service) -> dict[Path, str]:
        unit, private = self.paths(service.role)
        files = {}
        environment = [_home_line(service.home)]
        if self._system:
            if service.without_secrets().arguments != service.arguments:
                raise UsageError(
                    "everyone can read a system unit, so its model's URL cannot hold a password; "
                    "put that model in frlm.toml"
                )
            environment.insert(0, f"User={_owner(service.home)}")
        # `systemctl show` prints what Environment= holds, so keys stay out of the unit.
        if service.variables:
            environment.append(f"EnvironmentFile={_pattern(private)}")
            files[private] = "".join(_assignment(*each) for each in service.variables.items())
        arguments = [_word(each.replace("$", "$$")) for each in service.arguments]
        files[unit] = _UNIT.format(
            role=service.role,
            network=_AFTER_NETWORK * self._system,
            target="multi-user.target" if self._system else "default.target",
            command=" ".join([_program(service.program), service.role, *arguments]),
            folder=_path(service.folder).rstrip("/"),  # a last blank or backslash needs the slash
            environment="\n".join(environment),
            restart_pause_s=RESTART_PAUSE_S,
            stop_timeout_s=STOP_TIMEOUT_S,
        )
        return files

    def require(self) -> None:
        try:
            self._systemctl("show", "--property=Version")
        except ServiceError as error:
            if self._system:
                raise
            raise ServiceError(
                f"systemd has no session for this user ({error}), so nothing was changed. Log in "
                "directly, not by su or sudo; or, with no systemd, run the same frlm command "
                "under tmux, your container's restart policy or another supervisor."
            ) from error

    def start(self, role: str) -> None:
        self._systemctl("daemon-reload")
        self._systemctl("enable", _name(role))
        self._systemctl("restart", _name(role))

    def stop(self, role: str) -> None:
        self._systemctl("disable", "--now", _name(role))

    def state(self, role: str) -> State:
        shown = self._systemctl(
            "show", "--property=ActiveState,SubState,ExecMainStatus", _name(role)
        )
        values = dict(re.findall(r"(?m)^(\w+)=(.*)$", shown))
        detail = f"{values.get('ActiveState')} ({values.get('SubState')})"
        if (status := values.get("ExecMainStatus", "0")) != "0":
            detail += f", last exit status {status}"
        return State(values.get("SubState") == "running", detail)

    def logs(self, role: str) -> str:
        return " ".join(["journalctl", *self._scope, "-u", _name(role)])

    def runs_in(self, role: str, home: Path) -> bool:
        try:
            return _home_line(home) in self.paths(role)[0].read_text("utf-8").splitlines()
        except (OSError, ValueError):
            return False

    def _systemctl(self, *arguments: str) -> str:
        return call("systemctl", *self._scope, *arguments)


def _name(role: str) -> str:
    return f"frlm-{role}.service"


def _home_line(home: Path) -> str:
    return f"Environment={_word(f'FRLM_HOME={home}')}"


def _owner(home: Path) -> int:
    """A system unit runs as the user whose FRLM_HOME it has, and never as root."""
    if not (user := home.stat().st_uid):
        raise UsageError(
            f"{home} is root's, and a service runs as its owner. Set FRLM_HOME to a user's folder, "
            "as in: sudo FRLM_HOME=/home/NAME/.local/share/frlm frlm service install --system ..."
        )
    return user


def _word(text: str) -> str:
    escaped = re.sub(r'[\\"]', r"\\\g<0>", text).replace("%", "%%")
    return '"' + _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", escaped) + '"'


def _program(path: Path) -> str:
    if re.search(r"""["'\\]""", _path(path)):
        raise UsageError(
            f"systemd runs no program with a quote or backslash in its path, as {path} has; "
            "install frlm in another folder"
        )
    return _word(str(path))


def _path(path: Path) -> str:
    """Writes a path for those of systemd's settings that take neither quotes nor escapes."""
    if _CONTROL.search(str(path)):
        raise UsageError(
            f"systemd takes no path with a control character, as {str(path)!r} has; "
            "use another folder"
        )
    return str(path).replace("%", "%%")


def _pattern(path: Path) -> str:
    return re.sub(r"[\\*?\[{]", r"\\\g<0>", _path(path))


def _assignment(name: str, value: str) -> str:
    escaped = re.sub(r'[\\"`$]', r"\\\g<0>", value)
    return f'{name}="{escaped}"\n'
