"""Scores `frlm ask` on factual questions about 1 MB of the Python 3.11 documentation.

    apt-get download python3.11-doc && dpkg -x python3.11-doc_*.deb doc
    python benchmarks/qa.py doc/usr/share/doc/python3.11/html/_sources

An answer is right if it matches the accepted pattern. Its source is right if it lies in an
accepted file, and the lines cited there hold both the quote and a match for that pattern.
Options that this script does not know, such as --model, go to `frlm ask`.
These questions are held out: tune the program on others.
"""

import argparse
import json
import re
import resource
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

QUESTIONS = Path(__file__).with_name("qa-questions.json")
FRLM = Path(sys.executable).with_name("frlm")
TIMEOUT_S = 900

Json = dict[str, Any]


def ask(question: str, arguments: list[str]) -> tuple[Json, float, float]:
    """The run's result, its wall time and its CPU time."""
    started_s, cpu_before_s = time.perf_counter(), children_cpu_s()
    command = [str(FRLM), "ask", question, *arguments, "--json", "--no-cache"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)
    if process.returncode == 2 or not process.stdout:
        sys.exit(process.stderr)
    result = json.loads(process.stdout)
    return result, time.perf_counter() - started_s, children_cpu_s() - cpu_before_s


def children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def verdict(case: Json, result: Json, folder: Path) -> str:
    if result["status"] == "failed":
        return "failed"
    if "accept" not in case:
        declined = result["answer"] is None and result["status"] == "complete"
        return "declined" if declined else "not declined"
    if result["answer"] is None:
        return "missed"
    accept = re.compile(case["accept"], re.IGNORECASE | re.DOTALL)
    if not accept.search(str(result["answer"])):
        return "wrong"
    for source in result["sources"]:
        if Path(source["file"]) in [folder / file for file in case["files"]]:
            first, last = source["lines"]
            lines = Path(source["file"]).read_text(encoding="utf-8").split("\n")
            cited = "\n".join(lines[first - 1 : last])
            if source["quote"] in cited and accept.search(" ".join(cited.split())):
                return "right"
    return "wrong source"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="the documentation's _sources folder")
    parser.add_argument("--questions", type=Path, default=QUESTIONS, help="another such file")
    options, passed_on = parser.parse_known_args()
    chosen = json.loads(options.questions.read_text(encoding="utf-8"))
    arguments = [*(str(options.folder / name) for name in chosen["folders"]), *passed_on]

    # Untimed, since the first run may have to download the model.
    ask("What is Python?", arguments)
    verdicts: Counter[str] = Counter()
    walls_s, cpus_s = [], []
    for case in chosen["questions"]:
        result, wall_s, cpu_s = ask(case["question"], arguments)
        outcome = verdict(case, result, options.folder)
        verdicts[outcome] += 1
        walls_s.append(wall_s)
        cpus_s.append(cpu_s)
        said = result["error"] or result["answer"]
        print(f"{outcome:12} {wall_s:5.1f} s  {case['question']}  {said!r}", flush=True)

    answerable = sum("accept" in case for case in chosen["questions"])
    print(f"\nright, with a right source: {verdicts['right']} of {answerable}")
    print(f"declined, where the text does not say: {verdicts['declined']} of ", end="")
    print(len(chosen["questions"]) - answerable)
    for name, times_s in (("wall", walls_s), ("CPU", cpus_s)):
        print(f"{name} time: median {statistics.median(times_s):.1f} s, most {max(times_s):.1f} s")


if __name__ == "__main__":
    main()
