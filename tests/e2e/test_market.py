"""Asking prices and `--finish-within`, on real processes."""

import pytest

from tests.support.model_server import model_server

BATCH = "FINAL(len(llm_query_batched([f'{query} {n}' for n in range(20)])))"


@pytest.mark.slow
def test_a_worker_is_paid_what_it_asks_if_it_is_needed_and_within_the_ceiling(machine):
    program = machine.write("batch.py", BATCH)
    with model_server(delay_s=0.02) as free, model_server() as fair, model_server() as greedy:
        conductor = machine.conductor("--price", "job=0.01")
        for name, server, price in ("free", free, 0), ("fair", fair, 0.002), ("greedy", greedy, 1):
            asking = "--price", f"job={price}", "--slots", 2
            code = machine.invite("--trusted")
            machine.worker("--name", name, "--model", server.spec(), *asking, code=code)
            conductor.wait_for(f"worker {name} joined")
        details = {each["name"]: each["detail"] for each in machine.json("status")["workers"]}
        assert details["fair"] == "it asks job=0.002, of at most job=0.01"
        assert "The conductor's prices: --price job=0.01" in machine("status").stdout
        assert "asks more than the conductor's price" in details["greedy"]

        patient = machine.json("run", program, "--query", "a", "--finish-within", "1h")
        assert (patient["answer"], patient["usage"]["cost"], fair.requests) == (20, 0, [])

        hasty = machine.json("run", program, "--query", "b", "--max-total-tokens", 10**7)
        assert hasty["usage"]["cost"] == round(0.002 * len(fair.requests), 3) > 0
        assert not greedy.requests
