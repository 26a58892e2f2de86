"""Iterative refinement: draft an answer, ask what it lacks, look that up, and draft again.

frlm run examples/iterative_refinement.py reports/ --query "Why did the March release slip?"
"""

from frlm.env import FINAL, cite, llm_query, query, select_fragments

MAX_ROUNDS = 5
PASSAGES_PER_ROUND = 3

REVISE = "Question: {}\nDraft: {}\nImprove the draft with what this text adds. Give only the draft."
REVIEW = "Question: {}\nDraft: {}\nGive search words for what the draft still lacks, or reply DONE."

draft, lacking = None, query
seen: set[str] = set()
for _ in range(MAX_ROUNDS):
    found = select_fragments(lacking, PASSAGES_PER_ROUND + len(seen))
    fresh = [passage for passage in found if passage.id not in seen][:PASSAGES_PER_ROUND]
    if not fresh:
        break
    for passage in fresh:
        seen.add(passage.id)
        cite(passage)
    draft = llm_query(REVISE.format(query, draft or "none yet"), "\n\n".join(fresh))
    lacking = llm_query(REVIEW.format(query, draft))
    if "DONE" in lacking:
        break

FINAL(draft)
