"""The built-in qa program, through the real command."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from frlm import programs
from frlm_protocol.errors import UsageError
from tests.support.model_server import error, model_server

QUESTION = "Who repaired the lighthouse lamp?"
ANSWER = "Ines Okafor repaired the lamp."
FILES = {
    "harbour.txt": "Harbour notes\n\nFog came early. Ines Okafor repaired\nthe lamp in May.\n",
    "rumours.txt": "Nobody knows who repaired the lighthouse lamp, or who built the lighthouse.\n",
    "recipes.txt": "Soak beans overnight.\n",
}


@pytest.fixture
def ask(tmp_path):
    (tmp_path / "notes").mkdir()
    for name, text in FILES.items():
        (tmp_path / "notes" / name).write_text(text)

    def run(question, *options):
        process = subprocess.run(
            [Path(sys.executable).with_name("frlm"), "ask", question, "notes", "--json", *options],
            cwd=tmp_path,
            env=os.environ | {"FRLM_HOME": str(tmp_path / "home")},
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert process.stdout, process.stderr
        return process.returncode, json.loads(process.stdout)

    return run


def reader(harbour, rumours):
    """A model with these replies to the two passages, which believes only the harbour notes."""

    def script(request):
        in_harbour = "Ines Okafor repaired\nthe lamp" in request.prompt
        if "labels: yes, no" in request.prompt:
            return "yes" if in_harbour else "no"
        return harbour if in_harbour else rumours

    return model_server(script)


@pytest.mark.parametrize("rumours", ["Unanswerable.", "Captain Nemo did."])
def test_the_answer_is_the_one_that_its_quote_bears_out(ask, rumours):
    with reader(ANSWER, rumours) as server:
        status, result = ask(QUESTION, "--model", server.spec())
    assert (status, result["status"], result["answer"]) == (0, "complete", ANSWER)
    (source,) = result["sources"]
    assert (source["file"], source["lines"]) == ("notes/harbour.txt", [3, 4])
    assert source["quote"] == "Ines Okafor repaired\nthe lamp in May."


@pytest.mark.parametrize("question", [QUESTION, "Any zebras?"])
def test_text_that_does_not_say_gives_a_complete_run_with_no_answer(ask, question):
    with reader("unanswerable", "Captain Nemo did.") as server:
        status, result = ask(question, "--model", server.spec())
    assert (status, result["status"], result["answer"]) == (0, "complete", None)
    assert result["sources"] == []


def test_an_answer_beside_a_failed_read_is_partial(ask):
    with reader(ANSWER, error(400)) as server:
        status, result = ask(QUESTION, "--model", server.spec())
    assert (status, result["answer"]) == (3, ANSWER)
    assert result["gaps"]


@pytest.mark.parametrize("rumours", [error(400), "unanswerable"])
def test_a_failed_read_never_passes_for_text_that_does_not_say(ask, rumours):
    with reader(error(400), rumours) as server:
        status, result = ask(QUESTION, "--model", server.spec())
    assert (status, result["status"]) == (1, "failed")
    assert "scripted failure" in result["error"]


def test_an_unknown_program_lists_the_known_ones():
    with pytest.raises(UsageError, match="Choose from: qa"):
        programs.source("__init__")


@pytest.mark.slow
def test_the_embedded_model_answers_with_a_source(ask):
    status, result = ask("Who repaired the lamp in May?")
    assert status == 0
    assert "Okafor" in result["answer"]
    assert [source["file"] for source in result["sources"]] == ["notes/harbour.txt"]
