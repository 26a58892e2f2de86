import pytest

from frlm_protocol.calls import Kind, Request
from frlm_protocol.errors import UsageError
from frlm_worker.owner.tools import Tool, ToolSpec
from frlm_worker.sandbox.process import open_sandboxes


async def test_python_gives_output_or_a_final_value_and_blames_the_request():
    async with open_sandboxes() as sandboxes:
        tool = Tool(ToolSpec.parse("python"), sandboxes)
        for code, text in [
            ("x = 6; print(x * 7)", "42\n"),
            ("print('aside'); FINAL('é')", "é"),
            ("FINAL([len(context), 'x' in globals()])", "[0,false]"),
        ]:
            assert (await tool.complete(Request(code))).text.replace(" ", "") == text
        for code, kind, word in [
            ("1 / 0", Kind.REFUSED, "ZeroDivisionError"),
            ("pass", Kind.REFUSED, "gave nothing"),
            ("llm_query('hi')", Kind.REFUSED, "sub-queries"),
            ("print('x' * 3_000_000)", Kind.CUT_SHORT, "limit"),
        ]:
            failure = await tool.complete(Request(code))
            assert failure.kind is kind
            assert word in failure.message


def test_editing_a_tool_changes_its_identity():
    old, new = (Tool(ToolSpec("count", source), None).info for source in ("print(1)", "print(2)"))
    assert old.name == new.name == "tool:count"
    assert old.identity != new.identity


@pytest.mark.parametrize("text", ["bash", "a b=x.py", "python=x.py", "x=", "x=missing.py"])
def test_a_bad_tool_is_refused(text):
    with pytest.raises(UsageError, match="tool"):
        ToolSpec.parse(text)


@pytest.mark.parametrize("name", ["python", "embedding", "relevance", "check"])
def test_a_tool_cannot_take_the_name_of_a_built_in_lane(name, tmp_path):
    (tmp_path / "tool.py").write_text("FINAL(1)")
    with pytest.raises(UsageError, match="none of"):
        ToolSpec.parse(f"{name}={tmp_path / 'tool.py'}")
