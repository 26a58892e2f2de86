import sys

import pytest

from frlm_protocol import sessions as wire


def test_cells_share_a_namespace_that_survives_errors(conductor):
    conductor.run("n = 1\ndef get(): return n\n{}['missing']")
    assert "SystemExit: 1" in conductor.run("import sys\nn = 2\nsys.exit(1)").error
    assert conductor.value("FINAL([get(), __name__, query])") == [2, "__main__", "why?"]


def test_reserved_names_come_back_but_answer_is_the_programs(conductor):
    done = conductor.run("llm_query = context = None\ndel grep\nanswer = 42")
    assert "`llm_query` is predefined" in done.output
    code = "FINAL([callable(llm_query), callable(grep), context[:3], answer])"
    assert conductor.value(code) == [True, True, "==>", 42]


def test_only_an_interactive_cell_shows_its_last_expression(conductor):
    assert conductor.run("1\n'two'").output == "'two'\n"
    assert conductor.run("1\n'two'", interactive=False).output == ""


def test_how_a_program_exits(conductor):
    errors = [conductor.run(f"exit({c})", interactive=False).error for c in ("", "0", "'bad'")]
    assert errors == [None, None, "bad"]


def test_a_traceback_has_only_the_programs_frames(conductor):
    code = "import json\ntry:\n    json.loads('{')\nexcept ValueError:\n    llm_query('fail')"
    error = conductor.run(code).error
    assert error.count("File ") == error.count('File "<cell>"') == 2
    assert "    json.loads('{')" in error
    assert error.endswith("\nSubQueryError: broken: the model fell over\n")
    assert 'File "<cell>", line 2' in conductor.run("a = 1\nb = (").error


@pytest.mark.parametrize(
    "code",
    [
        "try:\n    FINAL(7)\nexcept Exception:\n    pass\nprint('after')",
        "import threading\nthreading.Thread(target=FINAL, args=[7]).start()\nwhile True: pass",
        "import threading\nthreading.Timer(0.01, FINAL, [7]).start()\nllm_query('hang')",
        "best = 7\nFINAL_VAR('best')\nprint('after')",
        "answer['ready'] = True\nanswer['content'] = 7",
    ],
)
def test_ways_to_finish(conductor, code):
    assert conductor.run(code) == wire.CellDone(final="7")


def test_endings_that_give_no_answer(conductor):
    error = conductor.run("found = [1, 2]\nFINAL_VAR('nothing')").error
    assert "'nothing'" in error
    assert "found (list of 2)" in error
    assert conductor.run("answer['ready'] = True\n1 / 0").final is None
    assert conductor.run("pass").final is None
    for value in ("float('nan')", "[Failed('busy', '')]", "object()", "{(1, 2): 3}", "b''"):
        for code in (f"FINAL({value})", f"answer.update(ready=True, content={value})"):
            done = conductor.run(code)
            assert done.final is None
            assert "no JSON form" in done.error


def test_final_values_convert(conductor):
    code = """
import collections, numpy as np
FINAL([np.arange(2), {np.int64(1): np.float32(0.5)}, (np.bool_(1),), {'b', 'a'},
       collections.Counter('aa'), grep('sea')])
"""
    assert conductor.value(code) == [[0, 1], {"1": 0.5}, [True], ["a", "b"], {"a": 2}, ["sea"]]


def test_long_output_keeps_its_start_and_end(conductor):
    code = "print('start')\nfor _ in range(1000): print('x' * 99_999)\nprint('end')"
    assert conductor.run(code, max_output_chars=14).output == (
        "start\nx\n[... 99,999,996 characters cut ...]\nxx\nend\n"
    )


def test_lone_surrogates_are_escaped(conductor):
    conductor.run(r"bad = 'a\ud800'")
    done = conductor.run("print(bad); set_context(bad, bad); raise ValueError(bad)")
    assert done.output == "a\\ud800\n"
    assert done.error.endswith("a\\ud800\n")
    code = "rlm_query(bad, context={bad: bad}); FINAL({bad: llm_query(bad, bad, labels=[bad])})"
    assert conductor.value(code) == {"a\\ud800": "A\\UD800"}


@pytest.mark.parametrize(
    "code",
    [
        "while True:\n    try:\n        print(1)\n    except Exception:\n        pass",
        "import time\ntime.sleep(60)",
        "import re\nre.match('(a+)+$', 'a' * 60 + 'b')",
        "import threading\nthreading.Thread(target=llm_query, args=['hang']).start()\nwhile 1: 0",
    ],
)
def test_a_cell_past_its_limit_ends_and_keeps_its_variables(connect, code):
    conductor = connect(cell_timeout_s=0.3)
    assert "--cell-timeout" in conductor.run(f"kept = 1\n{code}").error
    assert conductor.value("FINAL(kept)") == 1


def test_waiting_is_off_the_clock_and_shows_signs_of_life(connect):
    conductor = connect(cell_timeout_s=0.5)
    conductor.start(
        "from concurrent.futures import ThreadPoolExecutor\n"
        "with ThreadPoolExecutor(2) as pool: FINAL(list(pool.map(llm_query, 'ab')))"
    )
    calls = conductor.take_calls(2)
    conductor.until(type(None))
    conductor.answer({call.id: call.request.prompt for call in calls})
    assert conductor.finish().final == '["a", "b"]'


def test_a_cell_that_will_not_end_goes_silent(connect):
    conductor = connect(cell_timeout_s=0.3)
    conductor.run("import signal, time")
    conductor.until(type(None))  # so that the next one is due only after the limit
    before = conductor.heartbeats
    done = conductor.run("signal.signal(signal.SIGALRM, signal.SIG_IGN)\ntime.sleep(1.3)")
    assert (done.error, conductor.heartbeats) == (None, before)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_running_out_of_memory_ends_only_the_cell(conductor):
    code = """
import resource
used = int(open('/proc/self/statm').read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**25, -1))
hog = []
while True: hog.append(' ' * (100 + len(hog) % 2))
"""
    assert "out of memory" in conductor.run(code).error
    assert conductor.value("some = len(hog) > 0\ndel hog\nFINAL(some)") is True


def test_buffers_are_kept_and_previewed(conductor):
    code = "set_context('notes', [1, 2]); FINAL([get_context('notes'), get_context('other')])"
    assert conductor.value(code) == [[1, 2], None]
    assert conductor.sent(wire.Buffer) == [wire.Buffer("notes", "[1, 2]")]


def test_a_closed_socket_ends_a_running_cell(conductor):
    conductor.start("submit('hang')\nwhile True: pass")
    conductor.until(wire.Submit)
    assert conductor.close() == 0


def test_a_replay_gets_the_same_clock_and_randomness(connect):
    code = """
import datetime, logging, random, time, numpy
from time import perf_counter_ns
logging.makeLogRecord({})
assert isinstance(datetime.datetime.max, datetime.date)
FINAL([time.time(), time.monotonic(), perf_counter_ns(), str(datetime.datetime.now()),
       str(datetime.datetime.utcnow()), str(datetime.date.today()),
       random.random(), numpy.random.rand()])
"""
    first = connect().run(code)
    assert (first.error, len(first.clock)) == (None, 6)
    assert connect().run(code, clock=first.clock) == first
