"""The tiers from the command line, with a lying worker and a validator as processes."""

import pytest

from tests.support.model_server import model_server
from tests.support.swarm import batch, echoes, workers


@pytest.mark.slow
def test_a_validator_attests_the_honest_and_convicts_the_liar(machine):
    machine.conductor()
    with (
        model_server(lambda request: request.prompt) as honest,
        model_server(lambda request: "p 999") as lying,
    ):
        machine.worker("--name", "honest", "--model", honest.spec(), "--slots", 1)
        for tier, why in [("attested", "frlm validator"), ("redundant", "invite more")]:
            alone = machine("run", batch(machine, 1), "--verify", tier)
            assert (alone.returncode, why in alone.stderr) == (3, True), alone.stderr
        assert machine("run", batch(machine, 1), "--agree", "1/3").returncode == 2

        machine.worker("--name", "liar", "--model", lying.spec(), "--slots", 1)
        code = machine.invite("--role", "validator")
        machine.start("validator", code, "--model", honest.spec()).wait_for("has joined")
        result = machine.json("run", batch(machine, 40), "--verify", "attested")
        assert result["answer"] == echoes(40)
        assert machine.json("trace", "replay", "last")["answer"] == echoes(40)

    status = workers(machine)
    assert (status["liar"]["state"], status["liar"]["reputation"]) == ("quarantined", 0)
    assert status["honest"]["reputation"] > 0.9
    table = machine("status").stdout
    assert "a re-run gave" in table
    assert "VALIDATOR" in table
