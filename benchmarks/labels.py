"""Times the embedded model against llama.cpp's `llama-server`, on labelling short rows.

    python -m benchmarks.labels DATA_FOLDER [--task TREC|SST-2] [--llama-server PROGRAM]

Both run granite-4.0-350m with 8-bit weights, on the same number of threads and the same prompts,
one after the other. Each has converted the model beforehand, and its files have just been read.

frlm's time is that of a whole `frlm run` process in a new home: starting, loading the
model, the sandbox, the journal, labelling, writing the rows out and exiting.

llama-server's time is given twice: from its launch to the last reply, and from the first request
to the last reply, with the model loaded. Its prompts are rendered outside both. It caches prompts,
keeps to the labels by a grammar, and stops at a label's end without writing an end mark. It runs
once for each number of slots, with a request always waiting, and its best time counts.
Give it a build for this CPU: conda-forge's has no AVX kernels, which flatters frlm.
"""

import argparse
import csv
import json
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import trio

from benchmarks.embedded_accuracy import Task, load_tasks
from frlm_protocol.calls import Request
from frlm_worker.models.local.cache import ensure_built
from frlm_worker.models.local.chat import Chat
from frlm_worker.models.local.manifest import Manifest
from frlm_worker.models.local.network import thread_count
from tests.support.cli import Machine
from tests.support.llama_server import gguf_file, serving

MODEL = "ibm-granite/granite-4.0-350m"
SLOT_TOKENS = 256
TIMEOUT_S = 600


@dataclass(frozen=True)
class Run:
    labels: list[str]
    whole_s: float
    start_s: float = 0  # the part of that before the first request


# `classify` would label by embeddings, and this is to time the chat model.
PROGRAM = """
texts = [row["text"] for row in rows()]
labels = llm_query_batched([(query, text) for text in texts], labels=list(arguments["labels"]))
for text, label in zip(texts, labels):
    emit({"text": text, "label": str(label)})
FINAL(len(texts))
"""


def run_frlm(task: Task, built: Path) -> Run:
    with tempfile.TemporaryDirectory() as folder, Machine(folder) as machine:
        with Path(folder, "rows.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([["text"], *([text] for _, text in task.rows)])
        flags = "--labels", ",".join(task.labels), "--model", f"local:{MODEL}", "--out", "out.jsonl"
        Path(folder, "p.py").write_text(PROGRAM)
        read_through(*built.iterdir())
        started = time.perf_counter()
        done = machine(
            "run", "p.py", "rows.csv", "--query", task.prompt, *flags, timeout_s=TIMEOUT_S
        )
        whole_s = time.perf_counter() - started
        assert done.returncode == 0, done.stderr
        rows = [json.loads(line) for line in Path(folder, "out.jsonl").read_bytes().splitlines()]
    assert [row["text"] for row in rows] == [text for _, text in task.rows]
    return Run([row["label"] for row in rows], whole_s)


def run_llama(task: Task, prompts: list[list[int]], program: str, slots: int) -> Run:
    spellings = {text: label for label in task.labels for text in (label, label.capitalize())}
    settings = {
        "grammar": f"root ::= {' | '.join(map(json.dumps, spellings))}",
        "stop": list(spellings),
        "samplers": ["top_k"],
        "top_k": 1,
        "cache_prompt": True,
        "response_fields": ["stopping_word"],
    }

    def label(prompt: list[int]) -> str:
        with closing(HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_S)) as connection:
            connection.request("POST", "/completion", json.dumps(settings | {"prompt": prompt}))
            return spellings[json.load(connection.getresponse())["stopping_word"]]

    weights = gguf_file(MODEL)
    command = [program, "-m", weights, "-t", str(thread_count()), "--no-warmup"]
    command += ["--parallel", str(slots), "-c", str(slots * SLOT_TOKENS)]
    read_through(weights)
    started = time.perf_counter()
    with (
        serving(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as port,
        ThreadPoolExecutor(2 * slots) as clients,
    ):
        start_s = time.perf_counter() - started
        labels = list(clients.map(label, prompts))
        return Run(labels, time.perf_counter() - started, start_s)


def read_through(*files: Path) -> None:
    for path in files:
        with path.open("rb") as file:
            while file.read(2**24):
                pass


def share_alike(left: list[str], right: list[str]) -> float:
    return sum(a == b for a, b in zip(left, right, strict=True)) / len(left)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, help="as for benchmarks/embedded_accuracy.py")
    parser.add_argument("--task", choices=["TREC", "SST-2"], default="TREC")
    parser.add_argument("--rows", type=int, default=200)
    parser.add_argument("--llama-server", default="llama-server", metavar="PROGRAM")
    parser.add_argument("--slots", type=int, nargs="+", default=[1, 2, 4, 8, 16])
    arguments = parser.parse_args()
    [task] = (t for t in load_tasks(arguments.data, arguments.rows) if t.name == arguments.task)
    gold = [label for label, _ in task.rows]
    built = trio.run(ensure_built, MODEL, lambda *progress: None)
    chat = Chat(built, Manifest.read(built))
    prompts = [
        chat.encode_turns(Request(task.prompt, text, labels=task.labels).chat())
        for _, text in task.rows
    ]
    print(f"{len(gold)} rows of {task.name}, {MODEL}, {thread_count()} threads")

    ours = run_frlm(task, built)
    print(f"frlm: {ours.whole_s:.1f} s, {share_alike(ours.labels, gold):.1%} right", flush=True)
    theirs = []
    for slots in arguments.slots:
        theirs.append(run := run_llama(task, prompts, arguments.llama_server, slots))
        print(
            f"llama-server, {slots} slots: {run.whole_s:.1f} s, of which {run.start_s:.1f} s to "
            f"start; {share_alike(run.labels, gold):.1%} right; the same label as frlm for "
            f"{share_alike(run.labels, ours.labels):.1%}",
            flush=True,
        )
    whole_s = min(run.whole_s for run in theirs)
    loaded_s = min(run.whole_s - run.start_s for run in theirs)
    print(
        f"frlm is {whole_s / ours.whole_s:.2f} times as fast as the best llama-server, and "
        f"{loaded_s / ours.whole_s:.2f} times if only frlm's start is counted"
    )


if __name__ == "__main__":
    main()
