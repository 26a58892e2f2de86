"""Recursive decomposition: break a question into simpler ones, until a search can answer each.

frlm run examples/recursive_decomposition.py reports/ --query "Which site had the longer outage?"
"""

from frlm.env import FINAL, llm_query, query, rlm_query

MAX_DEPTH = 3
QUESTIONS = {"type": "array", "items": {"type": "string"}, "maxItems": 4}

SPLIT = """List the simpler questions that this one depends on, each complete in itself. \
If one look-up would answer it, give an empty list.
Question: {}"""
COMBINE = "Using only these findings, answer: {}"


def solve(question: str, depth: int = 0) -> str:
    parts = llm_query(SPLIT.format(question), schema=QUESTIONS) if depth < MAX_DEPTH else []
    if not parts:
        # A child run over the same files, whose sources become this run's.
        return str(rlm_query(question) or "The text does not say.")
    findings = [f"{part}\n{solve(part, depth + 1)}" for part in parts]
    return llm_query(COMBINE.format(question), "\n\n".join(findings))


FINAL(solve(query))
