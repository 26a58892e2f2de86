"""frlm in a real Jupyter kernel, and a result as a notebook shows it."""

import json
import sys
from dataclasses import replace

import psutil
import pytest
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpecManager
from selectolax.lexbor import LexborHTMLParser

from frlm import Gap, Source
from frlm.result import result_of
from frlm_protocol.runs import RunResult
from tests.support.cli import WAIT_S
from tests.support.model_server import Answer, model_server

PLAIN = result_of(RunResult("0123456789ab", "complete"))


class Kernel:
    def __init__(self, manager, client):
        self.manager, self.client = manager, client

    def run(self, code, meanwhile=lambda: None):
        """What the cell shows, by the type of each message."""
        cell, shown = self.client.execute(code), {"stdout": "", "stderr": ""}
        meanwhile()
        while shown.get("status") != {"execution_state": "idle"}:
            message = self.client.get_iopub_msg(timeout=WAIT_S)
            kind, content = message["msg_type"], message["content"]
            if message["parent_header"].get("msg_id") != cell:
                continue
            if kind == "stream":
                shown[content["name"]] += content["text"]
            else:
                shown[kind] = content
        return shown

    def value(self, code):
        shown = self.run(code)
        assert "execute_result" in shown, shown
        assert not shown["stderr"]
        return shown["execute_result"]["data"]


@pytest.fixture
def kernel(machine, tmp_path_factory):
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    machine.write("kernels/test/kernel.json", json.dumps({"argv": argv, "display_name": "test"}))
    manager = KernelManager(
        kernel_name="test",
        kernel_spec_manager=KernelSpecManager(kernel_dirs=[str(machine.folder / "kernels")]),
        transport="ipc",
        connection_file=str(tmp_path_factory.mktemp("k") / "k.json"),  # a socket's path is short
    )
    env = machine.env | {"IPYTHONDIR": str(machine.folder / "ipython")}
    manager.start_kernel(cwd=machine.folder, env=env)
    client = manager.client()
    client.start_channels()
    try:
        client.wait_for_ready(WAIT_S)
        yield Kernel(manager, client)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.mark.slow
def test_in_a_real_kernel(kernel, machine):
    machine.write("p.py", "cite(chunks()[0]); FINAL(llm_query(query))")
    with model_server(lambda asked: Answer("in May", hang="hang" in asked.prompt)) as server:
        kernel.run(f"import frlm; given = dict(text='The lease.', model={server.spec()!r})")
        shown = kernel.value("frlm.run('p.py', query='When?', **given)")
        assert shown["text/plain"].endswith("complete answer='in May' sources=1 gaps=0>")
        assert "in May" in shown["text/html"]

        def interrupt():
            server.wait_until(lambda: server.active)
            kernel.manager.interrupt_kernel()

        shown = kernel.run("frlm.run('p.py', query='hang', on_event=print, **given)", interrupt)
        assert shown["error"]["ename"] == "KeyboardInterrupt"
        assert "Go on with `frlm resume " in "".join(shown["error"]["traceback"])
        assert "Started(" in shown["stdout"]
        server.wait_until(lambda: not server.active)
        assert not psutil.Process(kernel.manager.provisioner.pid).children(recursive=True)

        asked = kernel.value("frlm.ask('Gist?', program='summarize', **given).answer")
        assert asked == {"text/plain": "'in May'"}

        server.script = lambda _: "at last"
        resume = "async with frlm.connect() as c:\n  r = await c.resume((await c.runs())[1].run)\nr"
        assert "%autoawait trio" in kernel.run(resume)["error"]["evalue"]
        kernel.run("%autoawait trio")
        assert "'at last'" in kernel.value(resume)["text/plain"]


@pytest.mark.parametrize("answer", [lambda text: text, lambda text: {text: [text]}])
def test_every_text_stays_text(answer):
    text = "</div><script>alert(1)</script><img src=x>\u202e\ud800"
    hostile = replace(
        PLAIN,
        run=text[:-1],
        answer=answer(text),
        error=text,
        stopped_by=text,
        gaps=(Gap(text, text),),
        sources=(Source(text, quote=text),),
    )
    page = LexborHTMLParser(hostile._repr_html_().encode())
    assert not page.css("script, img")
    assert page.text().count("<script>alert(1)</script>") >= 8
    assert repr(replace(PLAIN, answer=answer(text))).isascii()


def test_a_huge_result_is_shown_in_part_and_says_so():
    long = "x" * 10**5
    sources = (Source(long, (1, 2), quote=long),) * 1000
    huge = replace(PLAIN, answer=long, sources=sources, gaps=(Gap(long, long),) * 21)
    html = huge._repr_html_()
    assert len(html) < 60_000
    for left_out in ("90,000 more characters in .answer", "980 more sources", "1 more gaps"):
        assert left_out in html
    assert len(repr(replace(huge, answer=[[long] * 9] * 9))) < 400
