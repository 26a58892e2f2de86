"""Each example, with a scripted model that knows only what its prompt tells it."""

import json
import re
from pathlib import Path

import pytest

from tests.support.model_server import model_server

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(local, tmp_path):
    """Gives the result, and the prompts that the model was sent."""

    async def run(name, query, files, reply, **options):
        folder = tmp_path / "files"
        folder.mkdir()
        for file, text in files.items():
            (folder / file).write_text(text)
        with model_server(lambda request: reply(request.prompt)) as server:
            source = (EXAMPLES / f"{name}.py").read_text()
            result = await local.run(source, folder, query=query, model=server.spec(), **options)
        assert result.status == "complete", result
        return result, [request.prompt for request in server.requests]

    return run


def cited(result):
    return [Path(source.file).name for source in result.sources]


def total(prompt):
    counts = re.findall(r"(\d+) crates", prompt)
    return f"{sum(map(int, counts))} crates"


async def test_map_reduce_adds_up_over_several_levels(run):
    def reply(prompt):
        return f"{total(prompt)}, by the ledgers{'.' * 200}" if "crates" in prompt else "NOTHING"

    files = {f"{n}.txt": f"We shipped {n} crates." if n % 2 else "Closed." for n in range(40)}
    result, prompts = await run("map_reduce", "How many?", files, reply, window=1024)
    assert result.answer.startswith("400 crates")
    assert len(result.sources) == 20
    assert sum(prompt.startswith("Merge") for prompt in prompts) > 2


async def test_recursive_decomposition_builds_on_the_answers_below(run):
    parts = {"Everywhere?": ["North?", "Lisbon?"], "North?": ["Oslo?", "Bergen?"]}

    def reply(prompt):
        if prompt.startswith("List"):
            return json.dumps(parts.get(prompt.split("Question: ")[1].split()[0], []))
        return total(prompt)

    counts = {"Oslo": 1, "Bergen": 20, "Lisbon": 300, "Elsewhere": 4000}
    files = {f"{port}.txt": f"{port} shipped {n} crates." for port, n in counts.items()}
    result, _ = await run("recursive_decomposition", "Everywhere?", files, reply)
    assert result.answer == "321 crates"
    assert cited(result) == ["Oslo.txt", "Bergen.txt", "Lisbon.txt"]


async def test_iterative_refinement_reaches_what_the_question_cannot_find(run):
    def reply(prompt):
        causes = re.findall(r"<(\w+)>", prompt)
        if "Improve the draft" in prompt:
            return " ".join(f"<{cause}>" for cause in causes)
        return "DONE" if causes[-1] == "storm" else causes[-1]

    files = {
        "a.txt": "Release slipped: <firmware>",
        "b.txt": "Firmware awaited <chips>",
        "c.txt": "Chips met a <storm>",
        "d.txt": "Storm named <unneeded>",
    }
    result, _ = await run("iterative_refinement", "Why has release slipped?", files, reply)
    assert result.answer == "<firmware> <chips> <storm>"
    assert cited(result) == ["a.txt", "b.txt", "c.txt"]


async def test_tree_search_recovers_from_a_false_lead_and_prunes_the_worst(run):
    def reply(prompt):
        score, lead = re.findall(r"\[(\d+) (\w+)\]", prompt)[-1]
        return json.dumps({"score": int(score), "lead": lead}) if "Score this" in prompt else lead

    files = {
        "tempting.txt": "outage [8 cache]",
        "modest.txt": "outage [5 database]",
        "poor.txt": "outage [2 printer]",
        "cache.txt": "cache [0 nothing]",
        "database.txt": "database [7 disk]",
        "disk.txt": "disk [10 full]",
        "printer.txt": "printer [10 jammed]",
    }
    result, prompts = await run("tree_search", "Why the outage?", files, reply)
    assert result.answer == "full"
    assert cited(result) == ["modest.txt", "database.txt", "disk.txt"]
    assert not any("jammed" in prompt for prompt in prompts)
