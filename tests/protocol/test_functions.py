from frlm_protocol.functions import function_names, prompt_lines
from frlm_protocol.sessions import Open
from frlm_worker.runtime import api


def test_the_table_has_each_function_once():
    names = function_names(reserved=True) + function_names(reserved=False)
    assert sorted(names) == sorted(api.__all__)


def test_a_root_is_told_only_of_what_its_session_can_do():
    top = str(prompt_lines(Open("", (), 0, 1, may_recurse=True)))
    deepest = str(prompt_lines(Open("", (), 0, 1, may_recurse=False, may_emit=False)))
    for name in ("rlm_query(", "emit("):
        assert name in top
        assert name not in deepest
