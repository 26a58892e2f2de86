"""A conductor, its workers and their runs, as real processes."""

from contextlib import ExitStack

from msgspec.structs import replace

from frlm_protocol.invites import InviteCode
from tests.support.model_server import Answer, echo, model_server
from tests.support.roots import cell, in_turn

BATCH = "FINAL(llm_query_batched([f'{query} {n}' for n in range(40)]))"


def expected(query):
    return [f"{query} {n}" for n in range(40)]


def test_a_fleet_shares_a_batch_and_outlives_a_worker(machine):
    program = machine.write("batch.py", BATCH)
    with ExitStack() as stack:
        one, two = (stack.enter_context(model_server(delay_s=0.02)) for _ in range(2))
        conductor = machine.conductor()
        code = machine.invite("--uses", 2)
        machine.worker("--name", "one", "--model", one.spec(), "--slots", 4, code=code)
        doomed = machine.worker("--name", "two", "--model", two.spec(), "--slots", 4, code=code)
        conductor.wait_for("worker two joined")

        assert machine.json("run", program, "--query", "a")["answer"] == expected("a")
        shares = {"one": len(one.requests), "two": len(two.requests)}
        assert min(shares.values()) > 0
        assert sum(shares.values()) == 40

        stranger = replace(InviteCode.decode(code), secret=bytes(16)).encode()
        for refused, why in ((stranger, "does not know"), (code, "used up")):
            done = machine("worker", refused, "--model", one.spec())
            assert done.returncode == 2
            assert why in done.stderr
        assert {w["name"]: w["completed"] for w in machine.json("status")["workers"]} == shares

        two.script = lambda _: Answer(hang=True)
        run = machine.start("run", program, "--query", "b", "--json")
        two.wait_until(lambda: two.active)
        doomed.kill()
        result = run.json()
        assert (result["status"], result["answer"]) == ("complete", expected("b"))
    assert "Traceback" not in conductor.err


def test_a_trace_lists_shows_and_replays_with_the_servers_gone(machine):
    machine.write("notes/a.txt", "The lease ends in May.\n")
    replies = in_turn(
        cell("said = llm_query(context[18:21])"), cell("cite(chunks()[0])\nFINAL(said)")
    )
    with model_server(replies) as root, model_server(echo) as reader:
        models = ("--root", root.spec(), "--model", reader.spec())
        result = machine.json("ask", "When?", "notes", *models)
    assert (result["answer"], result["sources"][0]["lines"]) == ("May", [1, 1])

    assert machine.json("trace", "replay", result["run"]) == result
    listed = [(r["run"], r["status"], r["query"]) for r in machine.json("trace", "list")]
    assert listed == [(result["run"], "complete", "When?")]
    shown = machine("trace", "show", result["run"][:6]).stdout
    assert (shown.count("Run.Decode"), shown.count("Env.Exec")) == (2, 2)


def test_two_runs_at_once_in_a_new_home(machine):
    program = machine.write("batch.py", BATCH)
    with model_server(delay_s=0.05) as server:
        runs = {
            query: machine.start(
                "run", program, "--query", query, "--model", server.spec(), "--json"
            )
            for query in "ab"
        }
        for query, run in runs.items():
            assert run.json()["answer"] == expected(query)
