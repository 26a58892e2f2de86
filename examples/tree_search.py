"""Tree search with pruning: follow the most promising leads, and drop the others unexplored.

frlm run examples/tree_search.py logs/ --query "What was the root cause of the checkout outage?"
"""

from frlm.env import FINAL, Fragment, cite, llm_query, llm_query_batched, query, select_fragments

MAX_DEPTH = 4
BRANCHES = 4  # passages tried from each trail
BEAM = 2  # trails kept at each depth
ANSWERED = 10

JUDGE = f"""Question: {query}
Score this trail of passages from 0, if the last one leads nowhere, to {ANSWERED}, if they answer \
the question. As its lead, give search words for what to read next."""
VERDICT = {
    "type": "object",
    "properties": {
        "score": {"type": "integer", "minimum": 0, "maximum": ANSWERED},
        "lead": {"type": "string"},
    },
    "required": ["score", "lead"],
}

Trail = list[Fragment]


def extend(trail: Trail, lead: str) -> list[Trail]:
    found = select_fragments(lead, BRANCHES + len(trail))
    return [[*trail, passage] for passage in found if passage not in trail][:BRANCHES]


trails = extend([], query)
for _ in range(MAX_DEPTH):
    verdicts = llm_query_batched([(JUDGE, "\n\n".join(trail)) for trail in trails], schema=VERDICT)
    alive = [(v, trail) for v, trail in zip(verdicts, trails, strict=True) if v and v["score"]]
    beam = sorted(alive, key=lambda pair: -pair[0]["score"])[:BEAM]
    for verdict, trail in beam:
        if verdict["score"] == ANSWERED:
            for passage in trail:
                cite(passage)
            FINAL(llm_query(f"Using only this text, answer: {query}", "\n\n".join(trail)))
    trails = [longer for verdict, trail in beam for longer in extend(trail, verdict["lead"])]

FINAL(None)
