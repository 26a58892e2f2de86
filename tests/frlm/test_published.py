"""Programs that are folders, take --param, and are published."""

import textwrap

import pytest

from frlm.client.client import Client
from frlm.client.orders import Where
from frlm.client.programs import read_program
from frlm.client.routing import choose
from frlm_conductor.people.programs import publish, remove_program
from frlm_protocol.errors import UsageError
from frlm_protocol.runs import Program
from frlm_traces.analysis.diffing import diff
from tests.support.http import open_front
from tests.support.league import truth

MAIN = """
    import wording
    from steps.asking import ask
    FINAL([ask(params["topic"]), wording.WHEN, wording.SIZE])
"""
FILES = {
    "main.py": MAIN,
    "wording.py": "import time\nWHEN, SIZE, PROMPT = time.time(), len(context), 'About {}'",
    "steps/common.py": "from wording import PROMPT",
    "steps/asking.py": """
        from .common import PROMPT
        def ask(topic):
            return llm_query(PROMPT.format(topic))
    """,
}


@pytest.fixture
async def front(tmp_path):
    async with open_front(tmp_path) as front:
        yield front


def folder_of(tmp_path, files):
    for name, text in files.items():
        (path := tmp_path / "job" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
    return tmp_path / "job"


async def test_a_published_folder_runs_by_name_and_replays_as_it_was(front, tmp_path):
    await front.worker("a", trusted=True)
    laptop = Client(front.home, front.store, front.access(front.invite("client")), Where.ELSEWHERE)
    folder = folder_of(tmp_path, FILES)
    assert [publish(front.store, "job", read_program(folder)) for _ in range(2)] == [1, 1]
    first = await laptop.run("job", text="four", param=["topic=a=b"])
    assert first.answer[::2] == [truth("About a=b"), 4]

    folder_of(tmp_path, {"steps/common.py": "PROMPT = 'On {}'"})
    assert publish(front.store, "job", read_program(folder)) == 2
    second = await laptop.ask("q", text="four", program="job", param={"topic": 7})
    assert second.answer[0] == truth("On 7")
    assert [each.program for each in await laptop.runs()] == ["job@2", "job@1"]
    code = next(d for d in diff(front.store, first.run, second.run).setup if d.cause == "code")
    assert "On {}" in code.b.text

    remove_program(front.store, "job")
    assert (await laptop.replay(first.run)).answer == first.answer
    with pytest.raises(UsageError, match="there is no program 'job'"):
        await laptop.run("job")
    assert publish(front.store, "job", read_program(folder)) == 3


async def test_a_module_has_tracebacks_and_checks_and_hides_no_library(front, tmp_path):
    await front.worker("a", trusted=True)
    rules = (
        "LEAST = 1\ndef is_long(result):\n    return len(result) > LEAST\ndef fail():\n    1 / 0"
    )

    async def error(main, **more):
        folder = folder_of(tmp_path, {"main.py": main, "rules.py": rules, **more})
        return (await front.client.run(folder)).error

    assert '"rules.py", line 5, in fail\n    1 / 0' in await error("import rules\nrules.fail()")
    by_module = "import rules\nllm_query('p', verify=lambda result: rules.is_long(result))"
    assert "from rules import" in await error(by_module)
    assert "msgspec.py would hide" in await error("", **{"msgspec.py": ""})


def test_a_folder_gives_only_the_python_files_that_can_be_imported(tmp_path):
    others = (".env", "notes.txt", "a-b.py", ".git/x.py", "env/pyvenv.cfg", "env/lib/x.py")
    folder = folder_of(tmp_path, FILES | dict.fromkeys(others, "("))
    assert {"main.py", *read_program(folder).modules} == FILES.keys()
    for name, text, said in (
        ("steps/bad.py", "(", r"bad\.py, line 1: syntax error"),
        ("random.py", "", "would hide the library's module `random`"),
        ("big.py", "#" * 2**20, "over a program's limit"),
    ):
        with pytest.raises(UsageError, match=said):
            read_program(folder_of(tmp_path, {name: text}))
        (folder / name).unlink()
    with pytest.raises(UsageError, match=r"has no main\.py"):
        read_program(folder / "steps")


async def test_a_bad_param_is_refused(front):
    for param, said in (("a", "KEY=VALUE"), (["a=1", "a=2"], "twice"), ({"a": [1]}, "not list")):
        with pytest.raises(UsageError, match=said):
            await front.run("FINAL(params)", param=param)
    with pytest.raises(UsageError, match="--param is for your own program"):
        await front.client.ask("q", text="t", param="a=1")


async def test_a_chat_names_a_program_or_asks_for_a_summary(front):
    def reader(request):
        return "Disks filled." if "Summarise the text below" in request.prompt else "unanswerable"

    async def chat(model, *texts, **more):
        messages = [{"role": "user", "content": text} for text in texts]
        body = {"model": model, "messages": messages, **more}
        status, reply = await front.call("/v1/chat/completions", body)
        return reply["choices"][0]["message"]["content"] if status == 200 else status

    await front.worker("a", reader, trusted=True)
    publish(front.store, "echo", Program("echo.py", "FINAL([query, context, params])"))
    assert (await front.call("/v1/models"))[1]["data"][-1]["id"] == "frlm/echo"
    assert (await front.call("/v1/models/frlm/echo"))[1]["id"] == "frlm/echo"
    said = await chat("frlm/echo", "log", "q", options={"param": {"k": "v"}})
    assert said == '["q", "log", {"k": "v"}]'
    assert await chat("frlm/absent", "q") == 404
    assert await chat("frlm/echo", "q", response_format={"type": "json_object"}) == 400
    assert await chat("frlm/summarize", "03:00 disk full") == "Disks filled."
    assert await chat("frlm", "03:00 disk full", "Summarise this log") == "Disks filled."
    assert (await front.call("/v1/runs", {"program": "echo"}))[1]["program"] == "echo@1"


def test_a_question_about_a_summary_is_still_a_lookup():
    for query in ("Could you summarize it?", "Give me a short summary", "TL;DR", "Sum this up."):
        assert choose(query, ()) == "summarize"
    for query in ("Who wrote the summary?", "Summary judgment: when?", "Sum up the invoices"):
        assert choose(query, ()) == "qa"


@pytest.mark.slow
def test_the_command_publishes_lists_prints_and_removes(machine):
    source = machine.write("p.py", '"""Finds outages."""\nFINAL(params)\n')
    assert machine.json("programs", "add", "outages", source) == {"name": "outages", "version": 1}
    assert machine.json("programs")[-1] == {
        "name": "outages", "version": 1, "summary": "Finds outages."
    }  # fmt: skip
    assert machine("programs", "outages").stdout == (machine.folder / source).read_text()
    assert machine.json("programs", "add", "qa", source, status=2)["status"] == "refused"
    assert machine.json("programs", "remove", "outages") == {"removed": "outages"}
