"""What goes wrong, and the exit status and line that the user gets."""

import pytest

from tests.support.model_server import error, model_server


def only_line(done, status):
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    (line,) = done.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["ask", "Why?", "missing.txt"], "missing.txt"),
        (["ask", "Why?", "empty"], "no text"),
        (["ask", "Why?", "empty", "--frob"], "--frob"),
        (["ask", "Why?", "empty", "--model", "gpt"], "model spec 'gpt'"),
        (["run", "broken.py"], "broken.py, line 2: syntax error"),
        (["worker", "abc"], "not an invite code"),
        (["trace", "show", "abc"], "no run 'abc'"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(machine, arguments, cause):
    (machine.folder / "empty").mkdir()
    machine.write("broken.py", "x = 1\ndef (")
    assert cause in only_line(machine(*arguments), 2)


def test_a_wrong_key_and_a_server_that_is_down_name_the_server(machine):
    program = machine.write("one.py", "FINAL(llm_query('a'))")
    machine.env["FRLM_API_KEY"] = "not-the-key"
    with model_server(api_key="the-key") as server:
        line = only_line(machine("run", program, "--model", server.spec()), 1)
    assert f"127.0.0.1:{server.port}" in line
    assert "API_KEY" in line
    assert "not-the-key" not in line
    line = only_line(machine("run", program, "--model", server.spec()), 1)
    assert server.url in line
    assert "check that it is running" in line


def test_a_gap_is_listed_and_gives_status_3(machine):
    program = machine.write("gap.py", "FINAL(llm_query_batched(['good', 'bad'])[0])")
    with model_server(lambda r: error(400, "no\x1b[2J") if r.prompt == "bad" else "fine") as server:
        done = machine("run", program, "--model", server.spec())
    assert (done.returncode, done.stdout) == (3, "fine\n")
    assert "Missing:" in done.stderr
    assert "\x1b" not in done.stderr


def test_a_program_that_raises_shows_only_its_own_frames(machine):
    program = machine.write("raises.py", "llm_query(5)")
    with model_server() as server:
        done = machine("run", program, "--model", server.spec())
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.count('  File "') == done.stderr.count('File "raises.py", line 1') == 1
