import asyncio
import sys

import pytest

import frlm
from tests.support.model_server import model_server
from tests.support.roots import cell


@pytest.fixture(autouse=True)
def home(local, monkeypatch):
    monkeypatch.setenv("FRLM_HOME", str(local.home))


@pytest.fixture
def spec():
    with model_server(lambda _: cell("FINAL(context)")) as server:
        yield server.spec()


def test_ask_and_run_work_inside_a_running_asyncio_loop(local, spec):
    async def notebook():
        asked = frlm.ask("What?", text="the text", root=spec)
        ran = frlm.run(local.program("FINAL(query)"), query="the query", model=spec)
        return asked.answer, ran.answer

    assert asyncio.run(notebook()) == ("the text", "the query")


def test_a_string_is_a_path_and_a_missing_one_raises(spec):
    with pytest.raises(frlm.UsageError, match="no such text"):
        frlm.ask("What?", "no such text", model=spec)


def test_only_no_sandbox_lets_a_program_read_other_files(local, spec):
    program = local.program(f"FINAL(open({str(local.folder / 'program.py')!r}).read(5))")
    assert "PermissionError" in frlm.run(program, model=spec).error
    assert frlm.run(program, model=spec, no_sandbox=True).answer == "FINAL"


def test_an_exit_from_a_callback_reaches_the_caller(local, spec):
    with pytest.raises(SystemExit):
        frlm.run(local.program("pass"), model=spec, on_event=lambda _: sys.exit())


def test_one_pattern_may_stand_alone(local, spec):
    for name in ("a.md", "b.txt"):
        (local.folder / name).write_text(name)
    program = local.program("FINAL(context)")
    assert frlm.run(program, local.folder, include="*.md", model=spec).answer == "a.md"
