"""How well the embedded model labels SST-2, SMS spam and TREC, through `labels=`.

    python benchmarks/embedded_accuracy.py DATA_FOLDER [--model REPO_OR_FOLDER]

The folder holds sst2/stsa.binary.dev, sms-spam/SMSSpamCollection and trec/TREC_10.label.
Each task has one prompt, written before any row was scored, and a seeded sample.
"""

import argparse
import random
import time
from dataclasses import dataclass
from pathlib import Path

import trio

from frlm_protocol.calls import Reply, Request
from frlm_worker.models.backend import Backend, ModelOptions, ModelSpec
from frlm_worker.models.local import open_backend

SENTIMENTS = {"0": "negative", "1": "positive"}
QUESTION_KINDS = {
    "ABBR": "abbreviation",
    "DESC": "description",
    "ENTY": "entity",
    "HUM": "person",
    "LOC": "location",
    "NUM": "number",
}


@dataclass(frozen=True)
class Task:
    name: str
    prompt: str
    labels: tuple[str, ...]
    rows: list[tuple[str, str]]  # (label, text)


def load_tasks(data: Path, count: int | None = None) -> list[Task]:
    """`count` sets the size of the samples of SST-2 and TREC."""

    def rows(name: str, encoding: str = "utf-8") -> list[list[str]]:
        with (data / name).open(encoding=encoding) as lines:
            return [line.strip().split(maxsplit=1) for line in lines]

    sample = random.Random(0).sample
    reviews = [(SENTIMENTS[label], text) for label, text in rows("sst2/stsa.binary.dev")]
    messages = [(label, text) for label, text in rows("sms-spam/SMSSpamCollection")]
    questions = [
        (QUESTION_KINDS[label.partition(":")[0]], text)
        for label, text in rows("trec/TREC_10.label", "latin-1")
    ]
    return [
        Task(
            "SST-2",
            "What is the sentiment of this sentence from a film review?",
            tuple(SENTIMENTS.values()),
            sample(reviews, count or 100),
        ),
        Task(
            "SMS, balanced",
            "Is this text message spam, or ham (an ordinary message)?",
            ("ham", "spam"),
            sample([row for row in messages if row[0] == "ham"], 50)
            + sample([row for row in messages if row[0] == "spam"], 50),
        ),
        Task(
            "TREC",
            "What kind of answer does this question ask for?",
            tuple(QUESTION_KINDS.values()),
            sample(questions, count or 120),
        ),
    ]


async def score(backend: Backend, task: Task) -> None:
    started_s, right = time.process_time(), 0
    for label, text in task.rows:
        outcome = await backend.complete(
            Request(task.prompt, text, labels=task.labels, max_tokens=16)
        )
        if not isinstance(outcome, Reply):
            raise RuntimeError(outcome.message)
        right += outcome.text == label
    count, cpu_s = len(task.rows), time.process_time() - started_s
    print(f"{task.name} ({count}): {right / count:.0%}, {cpu_s / count:.2f} CPU s a row")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    arguments = parser.parse_args()
    async with open_backend(ModelSpec("local", arguments.model), ModelOptions()) as backend:
        for task in load_tasks(arguments.data):
            await score(backend, task)


if __name__ == "__main__":
    trio.run(main)
