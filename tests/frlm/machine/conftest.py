import pytest


@pytest.fixture
def stand_in(tmp_path, monkeypatch, machine):
    """Puts a recording script on a PATH that has nothing else, under a HOME of the test's own."""
    folder = tmp_path / "bin"
    folder.mkdir()
    variables = {
        "PATH": folder,
        "HOME": tmp_path,
        "XDG_CONFIG_HOME": tmp_path / "config",
        "FRLM_HOME": machine.home,
        "FRLM_MODEL_CACHE": tmp_path / "models",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
        machine.env[name] = str(value)

    def make(name, script=""):
        calls = folder / f"{name}.calls"
        calls.write_text("")
        (folder / name).write_text(f'#!/bin/sh\necho "$*" >> "$0.calls"\n{script}\n')
        (folder / name).chmod(0o755)
        return lambda: calls.read_text().splitlines()

    return make
