import os
import plistlib
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from frlm.services import manager
from frlm.services.launchd import Launchd
from frlm.services.service import Service, carried_variables
from frlm.services.systemd import Systemd
from frlm_protocol.errors import UsageError
from frlm_protocol.invites import InviteCode
from frlm_worker.models.specs import parse_spec
from tests.support.cli import FRLM

ANALYZE = shutil.which("systemd-analyze")
CODE = InviteCode("ab" * 32, b"secret", "worker", ("127.0.0.1:1",), bytes(32)).encode()
AWKWARD = ("100%h", "$HOME ${X}", "\"a\" 'b'", "end\\", "a\nExecStop=/bin/false", ";", "", "é<&")
RUNNING = 'case "$2" in show) printf "ActiveState=active\\nSubState=running\\n";; esac'
LAUNCHCTL = """case "$1 $2" in
"print gui/"*/*) [ -s "$0.loaded" ] && echo "  state = running";;
bootstrap*) echo yes > "$0.loaded";;
bootout*) : > "$0.loaded";;
esac"""

linux = pytest.mark.skipif(sys.platform != "linux", reason="the command would choose launchd")


@pytest.fixture
def service(tmp_path, stand_in):
    folder = tmp_path / 'a %h $b "c" \\'
    return Service("worker", Path(FRLM), AWKWARD, folder, folder / "home", {"A_KEY": 'k"$\\'})


@linux
def test_install_status_uninstall(machine, stand_in):
    calls = stand_in("systemctl", RUNNING)
    machine.env |= {"OPENAI_API_KEY": "sk-wanted", "ANTHROPIC_API_KEY": "sk-other"}
    done = machine("service", "install", CODE, "--model", "openai:gpt-5")
    assert done.returncode == 0, done.stderr
    assert "enable-linger" in done.stderr and "OPENAI_API_KEY" in done.stderr
    assert calls()[-2:] == [f"--user {verb} frlm-worker.service" for verb in ("enable", "restart")]

    unit, private = Systemd().paths("worker")
    assert f'ExecStart="{FRLM}" worker "--model" "openai:gpt-5"\n' in unit.read_text()
    assert f'FRLM_INVITE="{CODE}"' in unit.with_suffix(".env").read_text()
    assert f'"FRLM_HOME={machine.home}"' in unit.read_text()
    assert "sk-" not in unit.read_text() + done.stderr
    assert "sk-wanted" in private.read_text() and "sk-other" not in private.read_text()
    assert {path.stat().st_mode & 0o777 for path in (unit, private)} == {0o600}

    (report,) = machine.json("service", "status")["services"]
    assert (report["role"], report["running"]) == ("worker", True)
    assert machine.json("service", "uninstall") == {"removed": ["worker"]}
    assert calls()[-1] == "--user disable --now frlm-worker.service"
    assert not list(unit.parent.iterdir())


@linux
def test_installing_again_keeps_a_unit_that_was_edited(machine, stand_in):
    stand_in("systemctl", RUNNING)
    for _ in range(2):
        assert machine("service", "install", "conductor").returncode == 0
    unit = Systemd().paths("conductor")[0]
    unit.write_text(edited := unit.read_text() + "# mine\n")
    assert "--overwrite" in machine("service", "install", "conductor").stderr
    assert unit.read_text() == edited
    assert machine("service", "install", "conductor", "--overwrite").returncode == 0
    assert "# mine" not in unit.read_text()


@linux
@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ((CODE, "--modle", "x"), 2, "--modle"),
        ((CODE[:-9],), 2, "cut off"),
        (("worker", CODE, "--model", "gpt-5"), 2, "must start with"),
        (("conductor", "--listen", "7465"), 2, "HOST:PORT"),
        (("conductor",), 1, "nothing was changed"),
        (("conductor", "--print"), 0, "RestartPreventExitStatus=2"),
    ],
)
def test_nothing_is_written(machine, stand_in, arguments, status, said):
    done = machine("service", "install", *arguments)
    assert done.returncode == status and said in done.stderr + done.stdout
    assert not (machine.folder / "config").exists()


def test_a_failed_start_leaves_what_was_there(service, stand_in):
    system, failing = Systemd(), '[ "$2" != restart ] || { echo no >&2; exit 1; }'
    for before in (None, service):
        if before:
            stand_in("systemctl")
            manager.install(system, before)
        stand_in("systemctl", failing)
        with pytest.raises(manager.ServiceError, match="failed: no"):
            manager.install(system, replace(service, arguments=(), variables={}))
        left = {path: path.read_bytes() for path in system.paths("worker")[0].parent.iterdir()}
        assert left == (manager.render(system, before) if before else {})


@pytest.mark.skipif(not ANALYZE, reason="needs systemd-analyze")
def test_systemd_reads_the_unit_as_it_was_meant(service, stand_in, tmp_path):
    stand_in("systemctl")
    manager.install(Systemd(), service)

    def verify(**more):
        command = [ANALYZE, "--user", "--man=no", "verify", Systemd().paths("worker")[0]]
        env = {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path), **more}
        return subprocess.run(command, env=env, capture_output=True, text=True, check=True)

    assert "frlm-worker" not in verify().stderr
    dump = verify(SYSTEMD_LOG_LEVEL="debug").stdout
    assert f"WorkingDirectory: {service.folder}\n" in dump
    assert f"Environment: FRLM_HOME={service.home}\n" in dump
    # The dump quotes as a shell does. systemd makes one $ of two only as it starts the command.
    read = r'''100%h "\$\$HOME \$\${X}" "\"a\" 'b'" "end\\" "a\nExecStop=/bin/false" ";"'''
    assert f"worker {read}" in dump


def test_a_launchd_agent(service, stand_in):
    calls, system = stand_in("launchctl", LAUNCHCTL), Launchd()
    (path,) = system.paths("worker")
    for _ in range(2):
        manager.install(system, service)
    agent = plistlib.loads(path.read_bytes())
    assert agent["ProgramArguments"] == [FRLM, "worker", *AWKWARD]
    assert agent["EnvironmentVariables"] == {"FRLM_HOME": str(service.home), **service.variables}
    assert path.stat().st_mode & 0o777 == 0o600 and system.state("worker").running
    manager.uninstall(system, "worker")
    domain = f"gui/{os.getuid()}"
    boots = [call for call in calls() if call.startswith("boot")]
    assert boots == [f"bootstrap {domain} {path}", f"bootout {domain}/frlm.worker"] * 2
    assert not path.exists() and not system.state("worker").running
    assert b'k"$' not in manager.render(system, service.without_secrets())[path]


@pytest.mark.parametrize(
    ("system", "change"),
    [
        (Systemd(), {"folder": Path("/a\nb")}),
        (Systemd(), {"program": Path("/it's/frlm")}),
        (Systemd(), {"arguments": ("\udcff",)}),
        (Launchd(), {"arguments": ("\x1b",)}),
        (Launchd(), {"arguments": ("a\rb",)}),
    ],
)
def test_text_that_a_unit_cannot_hold_is_refused(service, system, change):
    with pytest.raises(UsageError):
        manager.render(system, replace(service, **change))


@pytest.mark.parametrize(
    ("spec", "names"),
    [
        ("openai:a@http://127.0.0.1:1/v1", {"FRLM_API_KEY"}),
        ("openai:a@http://127.0.0.1:2/v1", {"FRLM_API_KEY"}),
        ("openai:a", {"OPENAI_API_KEY", "OPENAI_BASE_URL"}),
        ("local:some/model", {"HF_TOKEN"}),
    ],
)
def test_only_the_keys_that_a_model_reads_are_carried(spec, names):
    environ = dict.fromkeys(("FRLM_API_KEY", "OPENAI_API_KEY", "HF_TOKEN", "FRLM_SLOTS", "X"), "1")
    environ["OPENAI_BASE_URL"] = "http://127.0.0.1:2/v1"
    assert set(carried_variables([parse_spec(spec)], environ)) == {*names, "FRLM_SLOTS"}


def test_a_service_reaches_its_model_through_the_same_proxy():
    environ = {"https_proxy": "http://proxy.example:3128", "NO_PROXY": "inside.example"}
    assert carried_variables([parse_spec("openai:a")], environ) == environ


def test_a_system_unit_runs_at_boot_as_the_homes_owner(service, stand_in, tmp_path, monkeypatch):
    calls = stand_in("systemctl")
    monkeypatch.setattr("frlm.services.systemd.SYSTEM_UNITS", tmp_path / "system")
    service.home.mkdir(parents=True)
    if not os.getuid():
        with pytest.raises(UsageError, match="is root's"):
            manager.install(Systemd(system=True), service)
        os.chown(service.home, 1, 1)
    manager.install(system := Systemd(system=True), service)
    unit, private = system.paths("worker")
    lines = {f"User={service.home.stat().st_uid}", "WantedBy=multi-user.target"}
    assert lines < {*unit.read_text().splitlines()}
    assert [path.stat().st_mode & 0o777 for path in (unit, private)] == [0o644, 0o600]
    assert calls()[-1] == "restart frlm-worker.service"
    assert system.runs_in("worker", service.home)
    if ANALYZE:
        done = subprocess.run([ANALYZE, "--man=no", "verify", unit], capture_output=True, text=True)
        assert (done.returncode, "frlm-worker" in done.stderr) == (0, False)
