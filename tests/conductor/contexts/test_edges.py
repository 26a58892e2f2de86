"""Fragments' edges depend on the content."""

import random

import pytest

from frlm_conductor.contexts import cutting
from tests.support.league import open_league

_draw = random.Random(0)
WORDS = [f"w{_draw.randrange(10**6)}" for _ in range(60_000)]
SENTENCES = [" ".join(WORDS[at : at + 6]) for at in range(0, len(WORDS), 6)]


def fragments(text):
    data = text.encode()
    pieces = cutting.cut(lambda start, end: data[start:end], 0, len(data), 1, 4000, None, 1000)
    return [piece.data for piece in pieces]


@pytest.mark.parametrize("mark", ["\n", "\r\n", "\n\n", ". ", " "])
def test_an_edit_changes_only_the_fragments_near_it(mark):
    before = fragments(mark.join(SENTENCES))
    changed = []
    for at in range(0, len(SENTENCES), 2000):
        for edited in ([], ["something new"] * 9):
            after = fragments(mark.join(SENTENCES[:at] + edited + SENTENCES[at + 3 :]))
            changed.append(len({*after} - {*before}))
    assert len(before) > 100
    assert sum(changed) / len(changed) < 3


async def test_a_stored_run_replays_as_it_was_cut(tmp_path, monkeypatch):
    program, text = "FINAL([part.id for part in chunks(1000)])", "\n".join(SENTENCES[:200])
    async with open_league(tmp_path) as league:
        await league.worker("a")
        with monkeypatch.context() as patched:
            patched.setattr(cutting, "_by_content", lambda _text, last, *_: last)
            old = await league.run(program, text=text)
        assert (await league.run(program, text=text)).answer != old.answer
        assert (await league.client.replay(old.run)).answer == old.answer
