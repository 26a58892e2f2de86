"""The whole command, on made-up rows and a scripted model that knows their labels."""

import json
import re

import pytest
from click.testing import CliRunner

from benchmarks.experiments.__main__ import main
from tests.support.model_server import model_server
from tests.support.roots import cell

LABELS = ["entity", "location", "entity", "numeric value", "entity", "location"]
RIGHT_CODE = "def running_max(xs):\n    return [max(xs[: n + 1]) for n in range(len(xs))]"
FITS_THE_EXAMPLE = "def running_max(xs):\n    return [1, 3, 3]"


@pytest.fixture
def data(tmp_path):
    rows = [f"Date: Jan 01, 2024 || User: {n} || Instance: Row {n} ?" for n in range(len(LABELS))]
    labelled = [f"{row} || Label: {label}" for row, label in zip(rows, LABELS, strict=True)]
    task = {"id": 1, "task": "TASK_TYPE.NUMERIC_ONE_CLASS", "question": "How many label 'entity'?"}
    (tmp_path / "context.txt").write_text("\n".join(rows))
    (tmp_path / "context-with-labels.txt").write_text("\n".join(labelled))
    (tmp_path / "tasks.jsonl").write_text(json.dumps(task))
    return tmp_path


def run(data, flags):
    done = CliRunner().invoke(
        main, [str(data), str(data / "out"), "--tasks=1", *flags.split()], catch_exceptions=False
    )
    assert done.exit_code == 0, done.output
    results = json.loads((data / "out" / "results.json").read_text())
    return [setup["runs"] for setup in results["setups"]], (data / "out" / "report.md").read_text()


def knows(request):
    row = re.search(r"Row (\d)", request.prompt)
    if request.body["model"] == "dear" and row:
        return "abbreviation"
    if row:
        return LABELS[int(row[1])]
    if "running_max" in request.prompt:
        return f"```python\n{RIGHT_CODE}\n```" if request.body["model"] == "dear" else "broken ("
    return "ready"


@pytest.mark.slow
def test_fixed_programs_in_two_setups(data):
    with model_server(knows) as server:
        (local, premium), report = run(
            data,
            f"--model={server.spec('cheap')} --premium={server.spec('dear')} "
            "--setup=local --setup=premium --family=oolong --family=code",
        )
    # The premium model spoils the one row that it reads again, and mends the code.
    assert [each["score"] for each in (*local, *premium)] == [1, 0, 0.75, 1]
    assert [sum(runs[0]["rows_right"]) for runs in (local, premium)] == [6, 5]
    assert premium[0]["final_differs"] and premium[0]["calls_differ"] == [0, 6]
    for each in (*local, *premium):
        assert each["budget"][-1][1:] == [pytest.approx(each["usage"]["cost"]), 0]
        assert each["usage"]["cost"] > 0 and each["stages_s"]["answers"] > 0
    assert "not comparable" in report and "scores up to 42 on OOLONG" in report
    images = re.findall(r"\((images/.+)\)", report)
    assert len(images) == 3 and all((data / "out" / image).stat().st_size for image in images)


@pytest.mark.slow
def test_a_root_does_the_tasks(data):
    def root(request):
        if "Python function" in request.prompt:
            return cell(f"FINAL(context and {FITS_THE_EXAMPLE!r})")
        return cell("FINAL(llm_query_batched(context.splitlines()).count('entity'))")

    with model_server(knows) as server, model_server(root) as writer:
        [(counted, coded)], report = run(
            data,
            f"--model={server.spec('cheap')} --root={writer.spec('writer')} "
            "--setup=local --family=oolong --family=code",
        )
    assert (counted["score"], coded["score"]) == (1, 0)
    assert counted["stages_s"]["root turns"] > 0
    assert "cheap under writer" in report and "| RLM, GPT-5 | 56.5 | 58.0 |" in report
    assert "not comparable" not in report


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--rows=7"], "there are 6 rows"),
        (["--model=gpt-5"], "must start with one of"),
        (["--model=ollama:a", "--premium=ollama:a"], "another model"),
    ],
)
def test_bad_flags_start_nothing(data, flags, said):
    done = CliRunner().invoke(main, [str(data), str(data / "out"), *flags])
    assert done.exit_code == 2 and said in done.output
    assert not (data / "out").exists()
