"""A run with a little of everything in it, from scripted models, for looking at in the viewer.

`python -m tests.support.showcase FOLDER` leaves two such runs in FOLDER/home.
"""

import random
import sys
from pathlib import Path

import trio

from frlm_conductor.nodes.admission import create_invite
from frlm_protocol.calls import Failure, Kind, Reply, Usage
from tests.support.league import open_league
from tests.support.model_server import Answer, model_server
from tests.support.roots import cell, question_of

QUESTION = "Which outages this year were caused by DNS, and what did they have in common?"
CAUSES = ("dns", "deploy", "disk", "network")
ROOT_TURNS = (
    "I will label every report by its cause first."
    + cell("""
        reports = context.splitlines()
        causes = llm_query_batched(
            [f"Name the cause: {r}" for r in reports],
            labels=["dns", "deploy", "disk", "network"])
        dns = [r for r, c in zip(reports, causes) if c == "dns"]
        set_context("dns", dns[:3])
        print(len(dns), "of", len(reports), "are DNS")
    """),
    "The small model may be wrong, so several operators should agree."
    + cell("""
        sure = llm_query_batched(
            [f"Confirm the cause: {r}" for r in dns], verify="redundant")
        llm_query_batched(
            [f"Audit the cause: {r}" for r in dns[:12]], verify="attested")
        set_context("confirmed", sum(map(bool, sure)))
        print(sum(map(bool, sure)), "confirmed")
    """),
    "Now one child run for each region."
    + cell("""
        regions = ["Europe", "Asia", "America"]
        notes = rlm_query_batched([f"Study {r}" for r in regions])
        print(notes)
    """),
    cell('FINAL(f"{len(dns)} outages; each followed an expired record")'),
)
CHILD_TURN = cell("""
    reports = context.splitlines()
    llm_query_batched(
        [f"Name the cause: {r}" for r in reports[:15]],
        labels=["dns", "deploy", "disk", "network"])
    llm_query_batched([f"{query}: {r}" for r in reports[:30]])
    FINAL(reports and "expired records")
""")
# Name, venue, slots, seconds for a call, and the shares of calls that fail, are wrong or stall.
WORKERS = (
    ("rack-1", "datacenter", 6, 0.16, 0, 0, 0),
    ("rack-2", "datacenter", 6, 0.18, 0.04, 0, 0),
    ("studio", "edge", 3, 0.25, 0, 0.2, 0),
    ("mini", "edge", 3, 0.3, 0.12, 0, 0),
    ("laptop", "edge", 2, 0.4, 0, 0, 0.15),
    ("attic", "edge", 3, 0.2, 0, 0.2, 0),
)


def root(request):
    turn = sum(message["role"] == "assistant" for message in request.messages)
    text = ROOT_TURNS[turn] if question_of(request) == QUESTION else CHILD_TURN
    return Answer(text.replace("```repl", "\n```repl"), delay_s=0.4)


def reader(name, usual_s, fails=0, errs=0, stalls=0):
    chance = random.Random(name)

    async def read(request):
        await trio.sleep(usual_s * chance.uniform(0.6, 1.6) * (1 + 8 * (chance.random() < stalls)))
        if chance.random() < fails:
            return Failure(Kind.BROKEN, "the model server answered 500")
        wrong = "Confirm" in request.prompt and chance.random() < errs
        cause = "deploy" if wrong else next(each for each in CAUSES if each in request.prompt)
        usage = Usage(len(request.prompt) // 4, chance.randint(1, 6))
        return Reply(cause, usage, 1 - chance.random() ** 4 * 0.7 if request.labels else None)

    return read


async def perform(folder, runs):
    async with open_league(folder) as league:
        for name, venue, slots, *habits in WORKERS:
            secret = create_invite(
                league.store, "worker", venue, trusted=False, uses=1, lifetime_s=3600
            )
            access = league.access(secret)
            await league.worker(name, reader(name, *habits), access=access, slots=slots)
        await league.validator(reader("validator", 0.1))
        with model_server(root) as server:
            for seed in range(runs):
                causes = random.Random(seed).choices(CAUSES, k=260)
                reports = (
                    f"Outage {1000 * seed + n} was traced to a {c} fault."
                    for n, c in enumerate(causes)
                )
                result = await league.client.ask(
                    QUESTION,
                    text="\n".join(reports),
                    root=server.spec(),
                    price=["input=20,output=80"],
                    max_cost=2,
                    audit=0,
                )
                print(result.run, result.status, result.error or result.answer)


if __name__ == "__main__":
    trio.run(perform, Path(sys.argv[1]), 2)
