import pytest

from frlm import env
from frlm_protocol.errors import UsageError
from frlm_worker.runtime import api


def test_every_name_is_predefined_and_importable_in_a_sandbox(conductor):
    names = [*api.__all__, *env.__annotations__]
    code = f"""
import frlm.env
from frlm.env import context
FINAL([name for name in {names} if getattr(frlm.env, name) is eval(name, globals())])
"""
    assert conductor.value(code) == names


def test_outside_a_sandbox_the_names_say_how_to_run_the_program():
    assert env.llm_query is api.llm_query
    with pytest.raises(UsageError, match="frlm run"):
        env.llm_query("p")
    with pytest.raises(UsageError, match="frlm run"):
        _ = env.context
