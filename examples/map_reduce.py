"""Map-reduce: ask every fragment at once, then merge the notes in a tree.

frlm run examples/map_reduce.py reports/ --query "What went wrong?"
"""

from frlm.env import FINAL, chunks, cite, llm_query_batched, query, reduce

ask = f"Question: {query}\nNote what this text says about it, or reply NOTHING."
fragments = chunks()
notes = llm_query_batched([(ask, fragment) for fragment in fragments])

useful = []
for fragment, note in zip(fragments, notes, strict=True):
    # A slot that failed is falsy, and the run reports it as a gap.
    if note and "NOTHING" not in note:
        cite(fragment)
        useful.append(note)

FINAL(reduce(useful, f"Merge these notes into one answer to: {query}") if useful else None)
