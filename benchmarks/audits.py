"""Prefill audits with real models: a smaller one passed off as a larger, against honest work.

    python benchmarks/audits.py REFERENCE_PYTHON [--honest 200] [--cheats 40]

REFERENCE_PYTHON is an interpreter that has torch and transformers. Honest free text is written
there in float32, so it is rounded otherwise than the int8 auditor would. Labels and cheats come
from the embedded runtime, in batches. To change the threshold, go by the calibration set alone.
"""

import argparse
import json
import random
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from itertools import islice

import trio
from msgspec.structs import replace

from frlm_protocol.calls import Reply, Request
from frlm_validator.audits import MAX_HONEST_GAP_NATS
from frlm_worker.models.backend import Backend, ModelOptions, ModelSpec, Score, Scorer
from frlm_worker.models.local import open_backend

NAMED = "HuggingFaceTB/SmolLM2-360M-Instruct"
CHEAPER = "HuggingFaceTB/SmolLM2-135M-Instruct"
GRANITE = "ibm-granite/granite-4.0-350m"
MAX_TOKENS = 24
CALIBRATION_AUDITS = 32
GRANITE_AUDITS = 16
FAILED_ADDS, PASSED_TAKES, QUARANTINE = 3.0, 0.8, 9.0

# Each set has its own records and its own tasks. A record is one choice from each of the lists.
CALIBRATION = (
    [
        ["Maria", "Chen", "Olu", "Greta", "Tom", "Priya"],
        ["returned the", "praised the", "repaired the", "lost the", "sold the"],
        ["kettle", "bicycle", "laptop", "camera", "sofa"],
        ["in March", "last week", "in Leeds", "at noon"],
        ["after a long trip.", "because it was noisy.", "to help a friend.", "for a bet."],
    ],
    [
        Request("Who is this about, and what did they do? Be brief."),
        Request("Write a short headline for this."),
        Request("Which object is mentioned, and when or where?"),
        Request("What is the mood of this?", labels=("happy", "sad", "neutral")),
    ],
)
REPORTED = (
    [
        ["On Monday", "At 02:10", "Yesterday", "In June", "Overnight"],
        ["the billing", "the search", "the login", "the mail", "the backup", "the video"],
        ["service crashed", "server slowed down", "cluster recovered", "database was moved"],
        ["in Lyon", "in Osaka", "in Denver", "in Lagos", "in Perth"],
        ["after a power cut.", "due to a DNS error.", "as a disk filled.", "after an upgrade."],
    ],
    [
        Request("What was the cause? Answer in a few words."),
        Request("Give this incident a short title."),
        Request("What happened, and where? Be brief."),
        Request("Which team should act?", labels=("network", "storage", "software", "facilities")),
    ],
)

FLOAT32 = """
import json, sys, torch, transformers
name, cap, count, prompts = json.load(sys.stdin)
torch.set_num_threads(1)
tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
texts = []
while sum(map(bool, texts)) < count and len(texts) < len(prompts):
    size = min(48, 2 * (count - sum(map(bool, texts))))
    chats = [[{"role": "user", "content": each}] for each in prompts[len(texts) :][:size]]
    given = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_dict=True, return_tensors="pt"
    )
    written = model.generate(**given, max_new_tokens=cap, do_sample=False)
    for row in written[:, given["input_ids"].shape[1] :].tolist():
        whole = tokenizer.eos_token_id in row
        texts.append(tokenizer.decode(row, skip_special_tokens=True).strip() if whole else None)
print(json.dumps(texts))
"""

Claim = tuple[Request, str]


def requests(parts: list[list[str]], tasks: list[Request]) -> Iterator[Request]:
    """The tasks in turn, each over a record that has not come before."""
    chance, seen = random.Random(0), set()
    while True:
        record = " ".join(map(chance.choice, parts))
        if record not in seen:
            yield replace(tasks[len(seen) % len(tasks)], fragment=record, max_tokens=MAX_TOKENS)
            seen.add(record)


def truncated(request: Request) -> Request:
    fragment = request.fragment or ""
    return replace(request, fragment=fragment[: len(fragment) // 2])


async def embedded(
    backend: Backend, jobs: Iterator[Request], count: int, cut: bool = False
) -> list[Claim]:
    """The first answers. A reply that reaches its cap is a failure, which nobody audits."""
    answers: dict[Request, str | None] = {}

    async def answer(request: Request) -> None:
        outcome = await backend.complete(truncated(request) if cut else request)
        answers[request] = outcome.text if isinstance(outcome, Reply) else None

    while missing := count - sum(map(bool, answers.values())):
        async with trio.open_nursery() as nursery:
            for request in islice(jobs, missing):
                answers[request] = None
                nursery.start_soon(answer, request)
    return [(request, text) for request, text in answers.items() if text]


async def honest_work(python: str, name: str, jobs: Iterator[Request], count: int) -> list[Claim]:
    """Three in four are free text, and the rest labels."""
    pool = list(islice(jobs, 4 * count))
    free, written = [job for job in pool if not job.labels], count - count // 4
    order = json.dumps([name, MAX_TOKENS, written, [job.chat()[0].content for job in free]])
    done = await trio.run_process(
        [python, "-c", FLOAT32], stdin=order.encode(), capture_stdout=True
    )
    pairs = zip(free, json.loads(done.stdout), strict=False)
    claims = [(job, text) for job, text in pairs if text][:written]
    async with opened(name) as worker:
        claims += await embedded(worker, (job for job in pool if job.labels), count // 4)
    return sorted(claims, key=lambda claim: pool.index(claim[0]))


async def gaps(auditor: Scorer, claims: list[Claim]) -> list[float]:
    found = []
    for request, answer in claims:
        score = await auditor.score(request, answer)
        if not isinstance(score, Score):
            raise SystemExit(f"an audit could not run: {score.message}")
        found.append(score.gap_nats)
    return found


def audits_to_quarantine(failed: Sequence[bool]) -> int | None:
    suspicion = 0.0
    for count, fails in enumerate(failed, 1):
        suspicion = max(0, suspicion + (FAILED_ADDS if fails else -PASSED_TAKES))
        if suspicion >= QUARANTINE:
            return count
    return None


def report(name: str, claims: list[Claim], found: list[float]) -> None:
    failed = [gap > MAX_HONEST_GAP_NATS for gap in found]
    labelled = [fails for fails, (job, _) in zip(failed, claims, strict=True) if job.labels]
    print(
        f"{name}: {sum(failed)} of {len(failed)} failed (labels {sum(labelled)} of "
        f"{len(labelled)}); largest gap {max(found):.2f}; quarantined after "
        f"{audits_to_quarantine(failed) or 'none'}"
    )
    if any(failed):
        chance = random.Random(0)
        counts = [audits_to_quarantine(chance.choices(failed, k=200)) for _ in range(1000)]
        soon = sum(count is not None and count <= 10 for count in counts)
        ever = sorted(count for count in counts if count is not None)
        print(
            f"  of 1,000 resampled orders, quarantined within 10: {soon}; within 200: {len(ever)}"
            + (f"; median {ever[len(ever) // 2]}" if ever else "")
        )
    print("  gaps:", " ".join(f"{gap:.2f}" for gap in found), flush=True)


def opened(name: str) -> AbstractAsyncContextManager[Backend]:
    return open_backend(ModelSpec("local", name), ModelOptions())


async def measure(python: str, honest: int, cheats: int) -> None:
    async with opened(NAMED) as auditor, opened(CHEAPER) as cheaper:

        async def audit(title: str, name: str, work: Callable[[], Awaitable[list[Claim]]]) -> None:
            claims = await work()
            async with opened(name) as auditor:
                report(title, claims, await gaps(auditor, claims))

        def jobs() -> Iterator[Request]:
            return requests(*REPORTED)

        async def cheat() -> None:
            await audit("smaller model", NAMED, partial(embedded, cheaper, jobs(), cheats))
            cutting = partial(embedded, auditor, jobs(), cheats // 2, cut=True)
            await audit("half the fragment", NAMED, cutting)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(cheat)
            work = partial(honest_work, python, NAMED, requests(*CALIBRATION), CALIBRATION_AUDITS)
            nursery.start_soon(audit, "calibration, honest", NAMED, work)
            for name, count in ((NAMED, honest), (GRANITE, GRANITE_AUDITS)):
                work = partial(honest_work, python, name, jobs(), count)
                nursery.start_soon(audit, f"honest {name}", name, work)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference_python")
    parser.add_argument("--honest", type=int, default=200)
    parser.add_argument("--cheats", type=int, default=40)
    arguments = parser.parse_args()
    trio.run(measure, arguments.reference_python, arguments.honest, arguments.cheats)


if __name__ == "__main__":
    main()
