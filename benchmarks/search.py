"""Times keyword search over 10 million tokens, and has `frlm ask` find a needle in them.

    apt-get download python3.11-doc && dpkg -x python3.11-doc_*.deb doc
    python benchmarks/search.py doc/usr/share/doc/python3.11/html/_sources

The haystack is the folder's .txt files, copied until they come to 40 MB. Each copy opens with a
line of its own, so none is skipped as a duplicate. Its vocabulary is thus that of one copy, with
each word's matches multiplied. The needle is one sentence, in the middle of the middle file.
Options that this script does not know, such as --model, go to `frlm ask`.
"""

import argparse
import itertools
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from frlm_conductor.contexts.context import Context
from frlm_conductor.contexts.gather import gather
from frlm_protocol.calls import BYTES_PER_TOKEN
from frlm_traces.blobs import Blobs
from frlm_traces.store import Store

FRLM = Path(sys.executable).with_name("frlm")
TIMEOUT_S = 900
RESULTS = 16

NEEDLE = "The access code for the server room in the north building is 48213."
QUESTION = "What is the access code for the server room in the north building?"
ANSWER = "48213"
QUERIES = (
    QUESTION,
    "What is the name of the function that sorts a list in Python?",
    "Which exception is raised when a network object is created with host bits set?",
    "How do I read a file line by line without loading all of it into memory?",
    "What happens to a thread that is still running when the program exits?",
    "Why does a default argument keep its value between calls to the function?",
    "Can a class define both a method and an attribute with the same name?",
    "Where does the interpreter look for a module that is imported?",
    "timezone aware datetime",
    "punycode",
)


def write_haystack(source: Path, folder: Path, tokens: int) -> str:
    """Gives the name of the file that holds the needle."""
    originals = [path.read_text(encoding="utf-8") for path in sorted(source.rglob("*.txt"))]
    if not originals:
        sys.exit(f"{source} has no .txt files")
    texts, size_bytes = [], 0
    for number, original in enumerate(itertools.cycle(originals)):
        texts.append(f"File {number}\n\n{original}")
        size_bytes += len(texts[-1].encode())
        if size_bytes >= tokens * BYTES_PER_TOKEN:
            break
    middle = len(texts) // 2
    paragraphs = texts[middle].split("\n\n")
    paragraphs.insert(len(paragraphs) // 2, NEEDLE)
    texts[middle] = "\n\n".join(paragraphs)
    folder.mkdir()
    for number, text in enumerate(texts):
        (folder / f"{number:06}.txt").write_text(text, encoding="utf-8")
    print(f"haystack: {len(texts):,} files, {size_bytes // BYTES_PER_TOKEN:,} tokens")
    return f"{middle:06}.txt"


def cpu_s() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """Wall and CPU seconds."""
    started_s, cpu_before_s = time.perf_counter(), cpu_s()
    work()
    return time.perf_counter() - started_s, cpu_s() - cpu_before_s


def time_index(haystack: Path, home: Path) -> None:
    with Store(home) as store:
        search = Context(gather([str(haystack)], Blobs(store)), store).index.by_keyword
        print("index: {:.1f} s, {:.1f} s of CPU".format(*timed(partial(search, "first", 1))))
        times = [timed(partial(search, query, RESULTS)) for query in QUERIES]
    for clock, seconds in zip(("wall", "CPU"), zip(*times, strict=True), strict=True):
        median_ms, worst_ms = 1000 * statistics.median(seconds), 1000 * max(seconds)
        print(f"search, {clock}: median {median_ms:.0f} ms, worst {worst_ms:.0f} ms")


def find_needle(haystack: Path, home: Path, file: str, options: list[str]) -> None:
    """In a new home, so the time covers reading the files and building the index."""

    def ask() -> None:
        command = [str(FRLM), "ask", QUESTION, str(haystack), "--json", *options]
        environment = os.environ | {"FRLM_HOME": str(home)}
        process = subprocess.run(
            command, capture_output=True, text=True, timeout=TIMEOUT_S, env=environment
        )
        if not process.stdout:
            sys.exit(process.stderr)
        result = json.loads(process.stdout)
        right = ANSWER in str(result["answer"])
        cited = any(
            source["file"].endswith(file) and ANSWER in (source["quote"] or "")
            for source in result["sources"]
        )
        print(f"needle: {result['answer']!r}, {result['status']}, {right=}, {cited=}")

    print("frlm ask: {:.1f} s, {:.1f} s of CPU".format(*timed(ask)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tokens", type=int, default=10_000_000)
    given, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        haystack = Path(scratch, "haystack")
        file = write_haystack(given.folder, haystack, given.tokens)
        time_index(haystack, Path(scratch, "timed"))
        find_needle(haystack, Path(scratch, "asked"), file, options)


if __name__ == "__main__":
    main()
