"""Passages embedded a second, beside sentence-transformers on the same model and cores.

    apt-get download python3.11-doc && dpkg -x python3.11-doc_*.deb doc
    FRLM_PEERS=PEERS python -m benchmarks.peers.embeddings doc/usr/share/doc/python3.11/html

The passages are a seeded sample of the folder's .txt files, cut at lines to the size that search
uses. Each query is the longest line of another passage. Loading the model is not timed.
sentence-transformers is told to read 512 tokens, since frlm cuts nothing off.
"""

import argparse
import base64
import json
import os
import random
import re
import statistics
import subprocess
import time
from pathlib import Path

import numpy as np
import trio

from frlm_conductor.contexts.search.passages import PASSAGE_TOKENS
from frlm_protocol.calls import BYTES_PER_TOKEN, Failure, Request
from frlm_protocol.embeddings import DIMENSIONS, MAX_TEXTS, MODEL, prompt_of
from frlm_worker.models.encoder.embedding import Embedding

QUERIES = 200
TOP = 10


def sample(folder: Path, size: int) -> tuple[list[str], list[str]]:
    whole_lines = re.compile(rf"(?s).{{1,{PASSAGE_TOKENS * BYTES_PER_TOKEN - 1}}}\n")
    files = sorted(folder.rglob("*.txt"))
    passages = sorted({each for file in files for each in whole_lines.findall(file.read_text())})
    chosen = random.Random(0).sample(passages, size + QUERIES)
    return chosen[:size], [max(each.splitlines(), key=len) for each in chosen[size:]]


async def embed(tool: Embedding, texts: list[str]) -> np.ndarray:
    data = b""
    for start in range(0, len(texts), MAX_TEXTS):
        reply = await tool.complete(Request(prompt_of(texts[start : start + MAX_TEXTS])))
        if isinstance(reply, Failure):
            raise SystemExit(reply.message)
        data += base64.b64decode(reply.text)
    return np.frombuffer(data, np.int8).reshape(-1, DIMENSIONS)


async def frlm(passages: list[str], queries: list[str]) -> dict:
    tool = Embedding(lambda *progress: None)
    asked = await embed(tool, queries)
    started, cpu = time.perf_counter(), time.process_time()
    found = await embed(tool, passages)
    times = {"wall_s": time.perf_counter() - started, "cpu_s": time.process_time() - cpu}
    return {"passages": found, "queries": asked, **times}


def peer(passages: list[str], queries: list[str]) -> dict:
    python = Path(os.environ["FRLM_PEERS"], "bin", "python")
    driver = Path(__file__).with_name("drivers.py")
    command = [python, driver, "sentence_transformers", json.dumps([MODEL])]
    output = subprocess.check_output(command, input=json.dumps([passages, queries]), text=True)
    return json.loads(output.splitlines()[-1])


def nearest(result: dict) -> list[set[int]]:
    passages, queries = (np.array(result[name], float) for name in ("passages", "queries"))
    passages /= np.linalg.norm(passages, axis=1, keepdims=True)
    return [set(np.argsort(-scores)[:TOP]) for scores in queries @ passages.T]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--passages", type=int, default=640)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    texts = sample(given.folder, given.passages)
    ours, theirs = [], []
    for _ in range(given.repeats):
        ours.append(trio.run(frlm, *texts))
        theirs.append(peer(*texts))
    for clock, name in (("wall_s", "second"), ("cpu_s", "second of CPU")):
        our_rate, their_rate = (
            given.passages / statistics.median(run[clock] for run in runs)
            for runs in (ours, theirs)
        )
        print(
            f"Passages a {name}: frlm {our_rate:.1f}, sentence-transformers {their_rate:.1f}; "
            f"{our_rate / their_rate:.2f} times"
        )
    shared = [len(a & b) for a, b in zip(nearest(ours[0]), nearest(theirs[0]), strict=True)]
    print(f"{statistics.mean(shared) / TOP:.1%} of the results in the top {TOP} are the same")


if __name__ == "__main__":
    main()
