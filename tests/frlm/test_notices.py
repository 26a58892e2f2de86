"""What a run tells its user besides the answer."""

from types import SimpleNamespace

import pytest

from frlm.cli import progress
from frlm.client import attending
from frlm.client.events import Notice
from frlm_protocol.control import Progress
from frlm_protocol.runs import RunUsage
from tests.support.model_server import Answer, model_server


def test_off_a_terminal_a_line_is_printed_only_with_figures(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_START_S", 0)
    display = progress.Display()
    for total in (0, 1):
        display(Progress("abc", done=0, total=total, failed=0, cached=0, turns=0, usage=RunUsage()))
    assert capsys.readouterr().err == "run abc: 0/1 sub-query\n"


def test_off_a_terminal_a_long_run_prints_a_few_lines_and_no_early_estimate(capsys, monkeypatch):
    now = 0
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: now))
    display = progress.Display()
    for now in range(1, 180):  # the first 8 s go on loading a model
        display(Progress("abc", done=max(0, now - 8), total=172))
    lines = capsys.readouterr().err.splitlines()
    estimates = [line.split(", ")[-1] for line in lines if line.endswith("left")]
    assert len(lines) < 10
    assert "0:01:00 left" < estimates[0] < "0:03:00 left"


@pytest.mark.parametrize("written", [0, 1])
async def test_the_small_model_is_mentioned_only_if_it_wrote(local, monkeypatch, written):
    events = []
    with model_server(lambda request: Answer("a" * written, usage=(9, written))) as server:
        monkeypatch.setattr(attending, "EMBEDDED", server.spec())
        result = await local.run("llm_query('a')", model=server.spec(), on_event=events.append)
    assert result.usage.calls
    assert sum(isinstance(event, Notice) for event in events) == written
