"""The caller's tools, typed answers and saved files."""

import dataclasses
import datetime
import enum
import threading

import pydantic
import pytest
import trio

import frlm
from frlm_conductor.runs import caller_tools
from tests.support.model_server import model_server
from tests.support.roots import cell, in_turn

USES_TOOLS = """
    prices = [price("tea"), price("tea", count=2)]
    try:
        price("gold")
    except KeyError as error:
        prices.append(f"{type(error).__name__}: {error}")
    FINAL([prices, llm_query_batched(["a", "b"])[1] or None])
"""


class OutOfStock(KeyError):
    pass


async def test_a_tool_runs_in_the_caller_and_never_twice(local):
    calls = []

    def price(item: str, count: int = 1, token="hunter2") -> int:
        """What it costs today."""
        calls.append(item)
        if item == "gold":
            raise OutOfStock(item)
        return count * len(calls)

    with model_server(lambda _: cell(USES_TOOLS)) as root, model_server() as server:
        async with local.connect() as client:
            models = {"root": root.spec("root"), "model": server.spec()}
            first = await client.ask("Price?", text="x", tools=[price], max_calls=1, **models)
            assert first.answer == [[1, 4, "OutOfStock: 'gold'"], None]
            assert (await client.replay(first.run)).answer == first.answer
            resumed = await client.resume(first.run, max_calls=2, tools=[price])
            assert (resumed.answer, calls) == ([first.answer[0], "b"], ["tea", "tea", "gold"])
    system = root.requests[0].messages[0]["content"]
    assert "price(item: str, count: int = 1, " in system
    assert "What it costs today." in system
    assert "hunter2" not in system


async def test_a_caller_that_has_gone_is_a_named_failure(local, monkeypatch):
    monkeypatch.setattr(caller_tools, "CALLER_WAIT_S", 0.05)
    is_called, may_return = threading.Event(), threading.Event()

    def slow():
        is_called.set()
        may_return.wait(20)
        return 7

    program = local.program("try:\n    FINAL(slow())\nexcept Exception:\n    FINAL(0)")
    with model_server() as server:
        async with local.connect() as client:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(lambda: client.run(program, tools=[slow], model=server.spec()))
                await trio.to_thread.run_sync(is_called.wait, 20)
                nursery.cancel_scope.cancel()
            may_return.set()
            await client.cancel("last")
            without = await client.resume("last")
            assert (without.status, without.answer) == ("failed", None)
            assert "the tool slow has gone" in without.error
            monkeypatch.undo()
            assert (await client.resume("last", tools=[slow])).answer == 7


async def test_a_tool_that_no_program_could_call_is_refused(local):
    async def later():
        pass

    def grep():
        pass

    for tool in (lambda: 1, later, grep, "text"):
        with pytest.raises(frlm.UsageError, match="tool"):
            await local.ask("What?", text="x", tools=[tool])


@dataclasses.dataclass
class Line:
    text: str


@dataclasses.dataclass
class Found:
    lines: list[Line]


class Count(pydantic.BaseModel):
    n: int

    @pydantic.field_validator("n")
    @classmethod
    def is_even(cls, n):
        assert n % 2 == 0, "odd"
        return n


async def test_the_answer_is_of_the_schemas_class(local):
    replies = "[context]", "{'lines': [{'text': context}]}", *["{'n': len(context)}"] * 2
    replies += ("{'n': 2 * len(context)}",)
    with model_server(in_turn(*(cell(f"FINAL({each})") for each in replies))) as root:
        async with local.connect() as client:
            found, even, odd = [
                await client.ask("What?", text=text, root=root.spec(), schema=kind)
                for text, kind in (("ab", Found), ("ab", Count), ("abc", Count))
            ]
    assert (found.answer, even.answer) == (Found([Line("ab")]), Count(n=2))
    assert even.to_dict()["answer"] == {"n": 2}
    assert (odd.status, odd.answer) == ("complete", Count(n=6))
    assert "odd" in root.requests[-1].prompt
    assert "_check_answer" not in str(root.requests[-1].messages)
    assert (await local.replay(odd.run)).answer == {"n": 6}


async def test_a_value_that_its_class_refuses_is_no_answer_and_a_resume_needs_no_class(local):
    odd, even = cell("FINAL({'n': len(context)})"), cell("FINAL({'n': 2 * len(context)})")
    with model_server(in_turn(odd, odd, even, even)) as root:
        async with local.connect() as client:
            cut = await client.ask("N?", text="abc", root=root.spec(), schema=Count, max_turns=1)
            assert (cut.status, cut.answer, "odd" in cut.error) == ("failed", None, True)
            assert (await client.resume(cut.run, max_turns=5)).answer == {"n": 6}


class Dated(pydantic.BaseModel):
    day: datetime.date
    at: datetime.datetime | None = None


async def test_models_come_from_a_tool_and_a_bad_date_goes_back_to_the_root(local):
    def days():
        return [Dated(day="2020-03-01"), enum.Enum("Size", {"BIG": "big"}).BIG]

    changes = "{'day': 'March 1'}", "{'at': days()[1]}", "{'at': '2020-03-01T10:00'}"
    with model_server(in_turn(*(cell(f"FINAL(days()[0] | {each})") for each in changes))) as root:
        result = await local.ask("When?", text="x", root=root.spec(), schema=Dated, tools=[days])
    assert result.answer == Dated(day="2020-03-01", at="2020-03-01T10:00")
    assert "'March 1' is not a 'date'" in root.requests[1].prompt
    with pytest.raises(frlm.UsageError, match="a class that has a field"):
        await local.ask("When?", text="x", schema=list[Dated])


async def test_a_saved_table_holds_no_formula(local):
    source = """
        import pandas as pd
        table = pd.DataFrame({"=a": ["=1+1", "two\\nlines"], "n": [-1e-9, 2]}, index=["@x", "y"])
        save("a.csv", table); save("a.tsv", table["n"])
    """
    with model_server() as server:
        files = (await local.run(source, model=server.spec())).files
    assert files["a.csv"] == b",'=a,n\n'@x,'=1+1,-1e-09\ny,\"two\nlines\",2.0\n"
    assert files["a.tsv"] == b"\tn\n'@x\t-1e-09\ny\t2.0\n"


async def test_a_saved_files_name_stays_in_its_folder_and_there_are_limits(local):
    source = """
        def refused(name, data="x"):
            try:
                save(name, data)
            except ValueError:
                return name
        save("a/b.txt", "old"); save("a/b.txt", "new"); save("big", bytes(5 * 2**20))
        names = ["../x", "/etc/x", "a/../../x", "", ".bashrc", "c:x", "x\\\\y", "x\\n"]
        names += ["a", "A/B.txt"]
        wrongly_taken = [name for name in names if refused(name) is None]
        over = [refused("huge", bytes(2**24 + 1)), *filter(None, map(refused, map(str, range(99))))]
        FINAL([wrongly_taken, over])
    """
    with model_server() as server:
        result = await local.run(source, model=server.spec())
    assert result.answer == [[], ["huge", "98"]]
    assert (result.files["a/b.txt"], len(result.files["big"])) == (b"new", 5 * 2**20)


@pytest.mark.slow
def test_the_command_says_where_a_roots_chart_and_written_file_went(machine):
    code = """
        import matplotlib.pyplot as plt
        plt.bar(context.split(), [1, 2]); plt.title("Sales")
        save("charts/sales.png", plt.gcf())
        open("c.svg", "w").write("<svg/>")
        FINAL(len(context))
    """
    with model_server(lambda _: cell(code)) as root:
        result = machine.json("ask", "Chart?", machine.write("a.txt", "a b"), "--root", root.spec())
        assert len(root.requests) == 1
    paths = {name: machine.folder / path for name, path in result["saved_to"].items()}
    assert paths["charts/sales.png"].read_bytes().startswith(b"\x89PNG")
    assert (len(paths), paths["c.svg"].read_text()) == (2, "<svg/>")
    paths["c.svg"].write_text("edited")
    assert (
        f"Saved frlm-results/{result['run']}/charts/sales.png" in machine("attach", "last").stderr
    )
    assert paths["c.svg"].read_text() == "edited"
    for command in (["show", "last"], ["verify", "last"], ["export", "last", "--out", "run.html"]):
        assert machine("trace", *command).returncode == 0
