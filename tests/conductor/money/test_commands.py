"""Money from the command line, with real processes."""

import os
import pty
import select
import subprocess
from contextlib import suppress

import pytest

from tests.support.cli import FRLM, WAIT_S, Machine, wait_until
from tests.support.model_server import Answer, model_server
from tests.support.swarm import batch

PRICED = ("--price", "job=0.1")


def on_a_terminal(machine, arguments, *typed):
    """Answers each question in turn. Gives the exit status, and all that was shown."""
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    shown, answered = "", 0
    with subprocess.Popen([FRLM, *arguments], cwd=machine.folder, env=machine.env, **streams) as it:
        os.close(theirs)
        with suppress(OSError):  # how Linux says that the other end has closed
            while select.select([ours], [], [], WAIT_S)[0] and (data := os.read(ours, 4096)):
                shown += data.decode(errors="replace")
                if shown.count("Go on?") > answered:
                    os.write(ours, f"{typed[answered] if typed[answered:] else 'n'}\n".encode())
                    answered += 1
        os.close(ours)
    assert answered == len(typed), shown
    return it.returncode, shown


def test_a_run_warns_stops_and_says_who_saw_its_text_and_how_to_go_on(machine, server):
    done = machine("run", batch(machine, 20), "--model", server.spec(), *PRICED, "--max-cost", 1)
    assert done.returncode == 3
    assert done.stderr.count("Warning: 80% of --max-cost $1.00 is spent") == 1
    assert f"(through {server.url})" in done.stderr
    assert "partial, stopped by --max-cost: 10 calls" in done.stderr
    assert "--max-cost MORE" in done.stderr


def test_with_no_terminal_a_batch_that_needs_a_yes_is_refused(machine, server):
    run = ("run", batch(machine, 20), "--model", server.spec(), *PRICED)
    done = machine(*run, "--confirm-above", 1)
    assert (done.returncode, len(server.requests)) == (3, 0)
    assert "1 to 20 would cost about $2.00" in done.stderr
    assert "no terminal" in done.stderr


@pytest.mark.slow
def test_on_a_terminal_no_spends_nothing_and_yes_goes_on(machine, server):
    run = ("run", batch(machine, 20), "--model", server.spec(), *PRICED, "--confirm-above", "1")
    status, shown = on_a_terminal(machine, run, "n")
    assert (status, len(server.requests)) == (3, 0), shown
    assert machine.json("trace", "replay", "last", status=3)["stopped_by"] == "confirm-above"
    status, shown = on_a_terminal(machine, ("resume", "last"), "y")
    assert (status, len(server.requests)) == (0, 20), shown


@pytest.mark.slow
def test_a_yes_allows_a_loop_of_single_calls_as_much_again(machine, server):
    loop = machine.write("loop.py", "FINAL([llm_query(str(n)) for n in range(10)])")
    run = ("run", loop, "--model", server.spec(), *PRICED, "--confirm-above", "0.3")
    status, shown = on_a_terminal(machine, run, "y", "y")
    assert (status, len(server.requests)) == (0, 10), shown


@pytest.mark.slow
@pytest.mark.parametrize("own_model", [True, False])
def test_a_detached_run_has_nobody_to_ask(machine, server, own_model):
    model = ("--model", server.spec())
    machine.conductor(*(() if own_model else model))
    options = (*PRICED, "--confirm-above", 1, "--detach", *(model if own_model else ()))
    run = machine.json("run", batch(machine, 20), *options)["run"]
    wait_until(lambda: machine.json("trace", "list")[0]["status"] != "running")
    assert machine.json("attach", run, status=3)["stopped_by"] == "confirm-above"
    assert not server.requests


@pytest.mark.slow
def test_daily_quotas_hold_for_a_client_and_its_team_across_a_restart(machine, server, tmp_path):
    options = ("--model", server.spec(), *PRICED)
    conductor = machine.conductor(*options)
    team = ("--role", "client", "--team", "lab")
    with Machine(tmp_path / "ann") as ann, Machine(tmp_path / "bob") as bob:
        assert (
            ann("join", machine.invite(*team, "--quota", 0.3, "--team-quota", 0.5)).returncode == 0
        )
        assert bob("join", machine.invite(*team)).returncode == 0
        # A client cannot set the price of the conductor's workers.
        first = ann.json("run", batch(ann, 9), "--price", "job=0", status=3)
        assert (first["stopped_by"], first["usage"]["cost"]) == ("quota", 0.3)
        conductor.terminate()
        conductor.wait()
        machine.conductor(*options)
        assert "after midnight UTC" in ann("run", batch(ann, 9, "again")).stderr
        second = bob.json("run", batch(bob, 9), status=3)
    assert (second["stopped_by"], second["usage"]["cost"]) == ("team-quota", 0.2)
    assert len(server.requests) == 5


@pytest.mark.slow
def test_a_strangers_inflated_counts_are_capped_and_its_signature_still_verifies(machine):
    with model_server(lambda request: Answer("yes", usage=(7000, 1000))) as server:
        machine.conductor("--price", "input=1,output=1")
        machine.worker("--model", server.spec(), "--name", "=1+1")
        usage = machine.json("run", batch(machine, 5))["usage"]
    assert (usage["input_tokens"], usage["output_tokens"]) == (5 * (3 + 48), 5 * 7)
    assert machine.json("trace", "verify", "last")["results"] == 5
    (owed,) = machine.json("receipts", "--out", "all.csv")
    assert (owed["worker"], owed["payable_nanos"]) == ("=1+1", 290_000)
    assert (machine.folder / "all.csv").read_text().count(",'=1+1,") == 5
