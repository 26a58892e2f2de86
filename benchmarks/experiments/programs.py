"""The fixed programs. This file is sent to the sandbox, with one line added that calls one of them.

`premium` names the model for a program's chosen step, or is None. The prompts were written before
any row was scored: change them only on other data.
"""

import re
from collections import Counter, defaultdict
from datetime import datetime

from frlm.env import llm_query_batched, select_fragments

ROW = re.compile(r"^Date: (.+?) \|\| User: (\d+) \|\| Instance: (.*?)(?: \|\| Label: (.+))?$", re.M)
LABELS = [
    "numeric value",
    "entity",
    "human being",
    "location",
    "abbreviation",
    "description and abstract concept",
]
PASSAGES = 3
MAX_CODE_TOKENS = 400

LABEL = "What kind of answer does this question ask for?"
RELEVANT = "{text}\n\nDoes this code show the answer to this question? {question}"
CHOOSE = "{text}\n\nFrom this code: {question}"
WRITE = "{spec}\nWrite this function in Python. Reply with one code block and nothing else."
REPAIR = "This attempt is wrong ({fault}):\n```python\n{draft}\n```\n\n" + WRITE


def ask(prompt, **options):
    """None where the call fails, which leaves a gap."""
    return llm_query_batched([prompt], **options)[0] or None


def label_rows(text, premium):
    """A small model leans to one label, so the chosen step reads some of those rows again."""
    rows = ROW.findall(text)
    items = [(LABEL, question) for _, _, question, _ in rows]
    labels = [label or None for label in llm_query_batched(items, labels=LABELS)]
    if premium:
        commonest = Counter(labels).most_common(1)[0][0]
        doubted = [n for n, label in enumerate(labels) if label == commonest][: len(rows) // 4]
        again = llm_query_batched([items[n] for n in doubted], labels=LABELS, model=premium)
        for n, label in zip(doubted, again, strict=True):
            labels[n] = label or labels[n]
    return [(*row[:3], label) for row, label in zip(rows, labels, strict=True)]


def tally(rows, kind, named):
    """Every right answer to an OOLONG question: labels can tie for the least common."""
    counts = Counter(label for *_, label in rows)
    if kind == "LEAST_FREQ":
        least = min(counts[label] for label in LABELS)
        return [label for label in LABELS if counts[label] == least]
    if kind == "NUMERIC_ONE_CLASS":
        return [counts[named[0]]]
    first, second = (counts[label] for label in named)
    if first == second:
        return ["same frequency as"]
    return ["more common than" if first > second else "less common than"]


def meets(held, condition):
    """`held` gives the dates of one user's rows, by label."""
    if "counts" in condition:
        return all(
            len(held[label]) == n if exactly else len(held[label]) >= n
            for label, n, exactly in condition["counts"]
        )
    if "dated" in condition:
        label, side, day = condition["dated"]
        if not all(date > day if side == "after" else date < day for date in held[label]):
            return False
    return any(held[label] for label in condition["any"])


def pair_up(rows, one, other):
    users = defaultdict(lambda: defaultdict(list))
    for date, user, _, label in rows:
        users[int(user)][label].append(f"{datetime.strptime(date, '%b %d, %Y'):%Y-%m-%d}")
    ones, others = ([u for u, held in users.items() if meets(held, c)] for c in (one, other))
    return {(min(a, b), max(a, b)) for a in ones for b in others if a != b}


def oolong(text, premium, kind, named):
    rows = label_rows(text, premium)
    return f"Answer: {tally(rows, kind, named)[0]}", [label for *_, label in rows]


def pairs(text, premium, one, other):
    rows = label_rows(text, premium)
    return "\n".join(map(str, sorted(pair_up(rows, one, other)))), [label for *_, label in rows]


def repository(_text, premium, question, choices):
    passages = select_fragments(question, PASSAGES)
    prompts = [RELEVANT.format(text=text, question=question) for text in passages]
    votes = llm_query_batched(prompts, labels=["yes", "no"])
    best = passages[votes.index("yes") if "yes" in votes else 0]
    return ask(CHOOSE.format(text=best, question=question), labels=choices, model=premium), []


def source_in(reply):
    block = re.search(r"```\w*\n(.*?)(?:```|\Z)", reply, re.S)
    return block[1] if block else reply


def outputs(reply, name, inputs):
    """Runs a model's code, so it is called only in a sandbox."""
    names = {"__name__": "solution"}
    exec(source_in(reply), names)
    return [names[name](*arguments) for arguments in inputs]


def coding(text, premium, name, example):
    draft = ask(WRITE.format(spec=text), max_tokens=MAX_CODE_TOKENS) or ""
    try:
        [got] = outputs(draft, name, [example[0]])
        if got == example[1]:
            return draft, []
        fault = f"the example gave {got!r:.200}"
    except (Exception, SystemExit) as error:
        fault = f"{error!r:.200}"
    prompt = REPAIR.format(fault=fault, draft=source_in(draft), spec=text)
    return ask(prompt, max_tokens=MAX_CODE_TOKENS, model=premium), []
