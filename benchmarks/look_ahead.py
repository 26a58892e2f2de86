"""Runs programs with and without --look-ahead, on a scripted model that takes 100 ms.

    python -m benchmarks.look_ahead [loop] [chain] [break] [pairs] [children]

Each time is of the whole process, and calls are counted by the model's server.
"""

import time
from collections.abc import Callable

from benchmarks.cases import run_cases
from tests.support.cli import Machine
from tests.support.model_server import model_server
from tests.support.roots import cell

PROGRAMS = {
    "loop": "FINAL(sum(int(llm_query(f'{n}')) for n in range(200)))",
    "chain": "text = '0'\nfor n in range(30):\n    text = llm_query(f'{text} {n}')\nFINAL(text)",
    "break": "for n in range(1, 201):\n    if llm_query(f'{n}') == '20':\n        break\nFINAL(n)",
    "pairs": "FINAL([llm_query('again ' + llm_query(f'{n}')) for n in range(100)])",
    "children": "FINAL([rlm_query(f'{n}', context='text') for n in range(30)])",
}


def compare(source: str) -> Callable[[Machine], str]:
    def case(machine: Machine) -> str:
        program, answers, lines = machine.write("program.py", source), [], []
        child = cell("FINAL(llm_query(query, context))")
        with (
            model_server(delay_s=0.1) as server,
            model_server(lambda _: child, delay_s=0.1) as root,
        ):
            models = "--root", root.spec("root"), "--model", server.spec(), "--no-cache"
            machine.json("run", machine.write("first.py", "FINAL(1)"), *models)
            for flags in (), ("--look-ahead",):
                started = time.perf_counter()
                answers.append(machine.json("run", program, *models, *flags)["answer"])
                calls = len(server.requests) + len(root.requests)
                lines.append(f"{time.perf_counter() - started:.2f} s and {calls} calls")
                server.requests.clear()
                root.requests.clear()
        if answers[0] != answers[1]:
            raise SystemExit(f"the answers differ: {answers}")
        return f"{lines[1]}, against {lines[0]} without it"

    return case


if __name__ == "__main__":
    run_cases({name: compare(source) for name, source in PROGRAMS.items()}, __doc__)
