"""A worker with `--sandbox e2b`, against the stand-in."""

import pytest

from tests.support.cli import wait_until
from tests.support.model_server import Answer, model_server

pytestmark = pytest.mark.slow

PROGRAM = 'FINAL([llm_query("first"), llm_query("second"), [hit.lines for hit in grep("needle")]])'


def test_a_run_outlives_its_machine_names_the_service_and_is_refused_with_a_mask(machine, e2b):
    machine.env |= e2b.variables
    is_lost = []

    def script(got):
        if got.prompt == "second" and not is_lost:
            is_lost.append(e2b.running()[0].kill())
        return Answer(got.prompt)

    with model_server(script) as server:
        conductor = machine.conductor("--model", server.spec())
        code = machine.invite("--trusted")
        assert "--tool" in machine("worker", code, "--sandbox", "e2b", "--tool", "python").stderr
        machine.worker("--name", "cloud", "--sandbox", "e2b", code=code)
        conductor.wait_for("cloud joined")
        command = "run", machine.write("p.py", PROGRAM), machine.write("a.txt", "hay\nneedle\n")

        made = len(e2b.machines)
        assert "--sandbox e2b" in machine.json(*command, "--mask", status=2)["error"]
        assert len(e2b.machines) == made

        result = machine.json(*command)
        assert result["answer"] == ["first", "second", [[2, 2]]]
        assert [got.prompt for got in server.requests].count("first") == 1
        assert len(e2b.machines) == made + 2
        readers = [(each["worker"], each["server"]) for each in result["seen_by"]]
        assert ("cloud", "127.0.0.1") in readers
        wait_until(lambda: not e2b.running())
