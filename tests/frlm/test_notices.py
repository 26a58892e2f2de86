"""What a run tells its user besides the answer."""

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


@pytest.mark.parametrize("written", [0, 1])
async def test_the_small_model_is_mentioned_only_if_it_wrote(local, monkeypatch, written):
    events = []
    with model_server(lambda request: Answer("a" * written, usage=(9, written))) as server:
        monkeypatch.setattr(attending, "EMBEDDED", server.spec())
        result = await local.run("llm_query('a')", model=server.spec(), on_event=events.append)
    assert result.usage.calls
    assert sum(isinstance(event, Notice) for event in events) == written
