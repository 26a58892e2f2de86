"""`complete` means that all of it was read: the programs' side, and how a result is shown."""

import os

import pytest

from frlm_conductor.contexts import gather
from tests.support.model_server import model_server

# An input that changes under a run.

LINE = "ERROR the disk is full\n"
LINES = 20_000
CATCHES_ALL = """
llm_query("now")
try:
    FINAL({read})
except BaseException:
    FINAL(0)
"""
READS = ["len(grep('ERROR'))", "sum(part.count('ERROR') for part in chunks())"]


def rewrite(log):
    log.write_text(LINE.lower() * (LINES + 1))


def truncate(log):
    os.truncate(log, 0)


def rotate(log):
    log.rename(log.with_suffix(".1"))
    log.write_text(LINE)


def append(log):
    with log.open("a") as file:
        file.write(LINE)


@pytest.fixture
def log(tmp_path, monkeypatch):
    """A log that is read in place."""
    monkeypatch.setattr(gather, "MAX_COPIED_BYTES", 1000)
    (path := tmp_path / "app.log").write_text(LINE * LINES)
    return path


@pytest.mark.parametrize(
    ("change", "read"),
    [(rewrite, READS[0]), (truncate, READS[1]), (rotate, READS[0]), (os.unlink, READS[0])],
)
async def test_a_changed_input_ends_the_run_whatever_is_caught(local, log, change, read):
    with model_server(lambda _: change(log) or "done") as server:
        result = await local.run(CATCHES_ALL.format(read=read), log, model=server.spec())
    assert (result.status, result.answer) == ("failed", None)
    assert "app.log" in result.error
    assert "has changed" in result.error


async def test_a_root_spends_no_turn_on_a_changed_input(local, log):
    with model_server(lambda _: rotate(log) or "```repl\nlen(grep('ERROR'))\n```") as server:
        result = await local.ask("How many errors?", log, root=server.spec())
    assert "app.log' has changed" in result.error
    assert len(server.requests) == 1


@pytest.mark.parametrize("read", READS)
async def test_a_growing_log_is_read_as_it_was_and_the_rest_is_a_gap(local, log, read):
    with model_server(lambda _: append(log) or "done") as server:
        result = await local.run(CATCHES_ALL.format(read=read), log, model=server.spec())
    assert (result.status, result.answer) == ("partial", LINES)
    assert [gap.what for gap in result.gaps] == [f"the end of {log}"]
    assert (await local.replay(result.run)).answer == LINES
