"""`frlm mcp` as a real process, with the official SDK's client on its standard input and output."""

import json
import subprocess
import sys
from contextlib import asynccontextmanager

import jsonschema
import pytest
import trio
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.stdio import stdio_client

from frlm.mcp.replies import MAX_REPLY_CHARS
from frlm.mcp.server import MAX_MESSAGE_CHARS
from frlm.mcp.service import MAX_CALLS_AT_ONCE
from tests.support.cli import FRLM, WAIT_S, Machine
from tests.support.model_server import Answer, model_server
from tests.support.roots import cell

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}}
HELLO["clientInfo"] = {"name": "test", "version": "1"}


def script(request):
    if request.messages[0]["role"] == "system" and "Question: " in request.prompt:
        return cell("cite(chunks()[0]); FINAL(llm_query('shout', context))")
    return Answer(request.prompt.upper(), delay_s=0.3, hang="hang" in request.prompt)


@pytest.fixture
def server():
    with model_server(script) as server:
        yield server


@asynccontextmanager
async def agent(machine, *arguments, mode="auto"):
    machine.write("docs/a.txt", "the lease ends in May")
    command = StdioServerParameters(
        command=FRLM, args=["mcp", *arguments], env=machine.env, cwd=machine.folder
    )
    with (machine.folder / "mcp.err").open("w") as log:
        async with Client(stdio_client(command, errlog=log), mode=mode) as client:
            yield client
    assert "Traceback" not in (machine.folder / "mcp.err").read_text()


async def reply(client, tool, progress_callback=None, **arguments):
    result = await client.call_tool(tool, arguments, progress_callback=progress_callback)
    assert not result.is_error, result.content
    assert json.loads(result.content[0].text) == result.structured_content
    assert len(result.content[0].text) <= MAX_REPLY_CHARS
    return result.structured_content


async def refusal(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error, result.content
    return result.content[0].text


async def test_an_agent_asks_runs_reads_a_trace_and_cancels(machine, server):
    """Over the older handshake. The other tests use the newer one."""
    steps = []

    async def on_progress(*step):
        steps.append(step)

    flags = "--root", server.spec(), "--slots", "1"
    async with agent(machine, "docs", *flags, mode="legacy") as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert list(tools) == ["ask", "run", "wait", "trace"]
        for tool in tools.values():
            jsonschema.Draft202012Validator.check_schema(tool.input_schema)
        assert tools["run"].input_schema["required"] == ["source"]

        asked = await reply(client, "ask", question="When?", paths=None)
        assert "THE LEASE ENDS IN MAY" in asked["answer"]
        assert asked["sources"][0]["file"] == str(machine.folder / "docs/a.txt")

        source = "print('hi'); FINAL(llm_query_batched([query + n for n in 'abc']))"
        ran = await reply(client, "run", on_progress, source=source, query="q", paths=["a.txt"])
        assert (ran["answer"], ran["printed"]) == (["QA", "QB", "QC"], "hi\n")
        figures = [figure for figure, _, _ in steps]
        assert figures == sorted(set(figures))
        assert any(total == 3 and "/3 sub-queries" in text for _, total, text in steps)

        shown = await reply(client, "trace")
        assert (shown["run"], shown["tree"][0]["calls"]) == (ran["run"], 3)
        found = await reply(client, "trace", run=asked["run"], grep="lease ends")
        *_, call, _answer = found["matches"]
        step = await reply(client, "trace", run=asked["run"], span=call["span"])
        assert "lease ends" in json.dumps(step["calls"])

        long = await reply(client, "run", source="print('p' * 10**6); FINAL('x' * 10**6)")
        assert "answer" in long["cut"]
        assert long["answer"].endswith("more characters")
        assert "ZeroDivisionError" in await refusal(client, "run", source="1 / 0")
        assert "line 1: syntax error" in await refusal(client, "run", source="def")

        async with trio.open_nursery() as nursery:
            nursery.start_soon(client.call_tool, "run", {"source": "llm_query('hang')"})
            await server.until(lambda: server.active)
            assert (await reply(client, "run", source="FINAL(1)"))["answer"] == 1
            nursery.cancel_scope.cancel()
        await server.until(lambda: not server.active)
        assert (await reply(client, "trace"))["status"] == "complete"

        going = await reply(client, "run", source="FINAL(llm_query('later'))", wait_s=0)
        assert going["status"] == "running"
        assert (await reply(client, "wait", ticket=going["ticket"]))["answer"] == "LATER"
        assert "no run has" in await refusal(client, "wait", ticket=going["ticket"])
        ticket = (await reply(client, "run", source="llm_query('hang on')", wait_s=0))["ticket"]
        await server.until(lambda: server.active)
        assert (await reply(client, "wait", ticket=ticket, wait_s=0.1))["status"] == "running"
        assert (await reply(client, "wait", ticket=ticket, stop=True))["status"] == "cancelled"
        await server.until(lambda: not server.active)


@pytest.mark.slow
async def test_an_agent_keeps_to_what_the_user_allowed(machine, local, server):
    private = machine.folder / machine.write("private/pay.txt", "salaries")
    machine.write("docs/.env", "salaries")
    (machine.folder / "docs/link").symlink_to(private.parent)
    other = (await local.run("FINAL(context)", private, model=server.spec())).run
    machine.env["FRLM_NO_SANDBOX"] = "1"

    async with agent(machine, "docs", "--model", server.spec(), "--max-calls", "0") as client:
        for path in (str(private), "../private", "link/pay.txt"):
            assert "is not a file or" in await refusal(client, "ask", question="?", paths=[path])
        for name in ("model", "root", "out", "no_sandbox", "max_calls", "swarm", "text"):
            assert "unknown field" in await refusal(client, "ask", question="?", **{name: "x"})
        assert "Expected `object`" in await refusal(client, "ask", question="?", schema="p.py")
        assert "no program" in await refusal(client, "ask", question="?", program="../p")
        for run in (other, other[:4], "last"):
            assert "not a run that this server" in await refusal(client, "trace", run=run)
        with pytest.raises(MCPError, match="no such tool"):
            await client.call_tool("export", {})

        seen = await reply(client, "run", source="FINAL(context)", include=["*", ".env"])
        assert seen["answer"] == "the lease ends in May"
        assert "PermissionError" in await refusal(client, "run", source=f"open('{private}')")
        limited = await client.call_tool("run", {"source": "llm_query('hello')"})
        assert limited.structured_content["stopped_by"] == "max-calls"

        machine.conductor("--no-sandbox")
        assert "has --no-sandbox" in await refusal(client, "run", source="FINAL(1)")
    assert not server.requests


@pytest.mark.slow
async def test_through_a_joined_conductor(machine, server, tmp_path):
    steps = []

    async def on_progress(*step):
        steps.append(step)

    machine.conductor("--model", server.spec(), "--slots", "16")
    with Machine(tmp_path / "laptop") as laptop:
        assert laptop("join", machine.invite("--role", "client")).returncode == 0
        async with agent(laptop, "docs") as client:
            ran = await reply(client, "run", on_progress, source="FINAL(llm_query(context))")
            assert steps
            assert ran["answer"] == "THE LEASE ENDS IN MAY"
            assert (await reply(client, "trace", grep="lease"))["matches"]
            async with trio.open_nursery() as nursery:
                for n in range(MAX_CALLS_AT_ONCE):
                    nursery.start_soon(client.call_tool, "run", {"source": f"llm_query('hang{n}')"})
                await server.until(lambda: server.active == MAX_CALLS_AT_ONCE)
                assert "wait for one" in await refusal(client, "run", source="pass")
                nursery.cancel_scope.cancel()
            await server.until(lambda: not server.active)


def send(process, method, params, **more):
    message = {"jsonrpc": "2.0", "method": method, "params": params, **more}
    print(json.dumps(message), file=process.stdin, flush=True)


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["close", "signal", "flood"])
def test_stdout_is_all_protocol_and_the_server_ends_with_its_runs(machine, server, ending):
    machine.write("docs/a.txt", "text")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [FRLM, "mcp", "docs", "--model", server.spec()]
    with subprocess.Popen(command, cwd=machine.folder, env=machine.env, text=True, **pipes) as mcp:
        try:
            send(mcp, "initialize", HELLO, id=1)
            lines = [mcp.stdout.readline()]
            send(mcp, "notifications/initialized", {})
            print("not JSON", file=mcp.stdin)
            source = "import os; print('stray'); os.write(1, b'stray'); llm_query('hang')"
            send(mcp, "tools/call", {"name": "run", "arguments": {"source": source}}, id=2)
            server.wait_until(lambda: server.active)
            if ending == "signal":
                mcp.terminate()
            elif ending == "flood":
                print("x" * MAX_MESSAGE_CHARS, file=mcp.stdin, flush=True)
            else:
                mcp.stdin.close()
            assert mcp.wait(WAIT_S) == (ending == "flood")
        finally:
            mcp.kill()
        assert {json.loads(line)["jsonrpc"] for line in (*lines, *mcp.stdout)} == {"2.0"}
        assert ("a message is at most" in mcp.stderr.read()) == (ending == "flood")
    server.wait_until(lambda: not server.active)


@pytest.mark.parametrize(
    ("arguments", "said"), [(["home"], "frlm's own"), ([".", "--model", "gpt"], "gpt")]
)
def test_bad_usage_is_refused_before_serving(machine, arguments, said):
    done = machine("mcp", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert said in done.stderr


def test_a_missing_extra_is_named_with_its_command(machine):
    code = "import sys; sys.modules['mcp'] = None; from frlm.cli import main; main()"
    command = [sys.executable, "-c", code, "mcp", "."]
    done = subprocess.run(command, env=machine.env, capture_output=True, text=True)
    assert done.returncode == 2
    assert "needs the mcp extra" in done.stderr


async def test_a_follow_up_is_only_of_a_run_that_this_server_started(machine, server):
    async with agent(machine, "docs", "--root", server.spec()) as client:
        first = await reply(client, "ask", question="When?")
        second = await reply(client, "ask", question="Sure?", follows=first["run"])
        assert second["answer"] == first["answer"]
        assert any("Asked: When?" in request.prompt for request in server.requests)
        assert "not a run that" in await refusal(client, "ask", question="?", follows="0" * 12)
