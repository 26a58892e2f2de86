"""`frlm validator` as its owner meets it."""

import pytest


@pytest.mark.slow
def test_it_joins_on_its_own_kind_of_invite_and_drains(machine):
    machine.conductor()
    wrong = machine("validator", machine.invite())
    assert wrong.returncode == 2
    assert "frlm invite --role validator" in wrong.stderr
    validator = machine.start("validator", machine.invite("--role", "validator"))
    assert "only runs check functions" in validator.wait_for("has joined").err
    validator.terminate()
    assert validator.wait(30) == 0
