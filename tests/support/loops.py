"""Programs that ask in loops, made from a seed, and the model that answers them."""

import json
import textwrap
import zlib

_PRELUDE = """\
import json, random, re
from collections import Counter
out, notes, table, total, last = [], [], {}, 0, "nothing"

def score(text):
    try:
        return int(llm_query(f"number {text}").strip())
    except ValueError:
        return -1

def note(text):
    global total
    total += 1
    notes.append(str(text))

def insist(text):
    for attempt in range(3):
        reply = llm_query(f"word {text} try {attempt}")
        if reply.strip().lower() != "maybe":
            return reply
    return "gave up"
"""
# In each, `x` is the loop's item. `@` becomes a number, so that no two ask the same.
_STEPS = [
    'out.append(llm_query(f"word @ {x}"))',
    'total += score(f"@ {x}")',
    'table[x] = json.loads(llm_query(f"json @ {x}"))["n"]',
    'table[llm_query(f"word @ {x}").strip().lower()] = x',
    'out.append(llm_query(f"label @ {x}", labels=["yes", "no"]))',
    'total += llm_query(f"json @ {x}", schema={"type": "object"})["n"]',
    'last = llm_query(f"word @ {x} after {last}")',
    'out.append(llm_query(f"word @ {x} with {len(notes)} notes and {total}"))',
    'out.append(llm_query(f"word @ {x} {sorted(map(str, table))}"))',
    'out.append(llm_query("word @", temperature=1))',
    'out.append(llm_query(f"word @ {random.random()}"))',
    'out.append(insist(f"@ {x}"))',
    'out.append(llm_query_batched([f"word @ {x} {k}" for k in range(2)]))',
    'out.append(submit(f"word @ {x}").result())',
    'out.append(rlm_query(f"word @ {x}", context="text"))',
    'emit({"x": x, "said": llm_query(f"word @ {x}")})',
    'print(x, llm_query(f"word @ {x}"))',
    'with open("log", "a") as log:\n    log.write(llm_query(f"word @ {x}"))',
    'if "yes" in llm_query(f"word @ {x}").lower():\n    note(x)',
    'if llm_query(f"word @ {x}") != "NO":\n    out.append(llm_query(f"word @ more {x}"))',
    'if re.search("YES", llm_query(f"word @ {x}")) is None:\n    continue',
    'if score(f"@ {x}") == 3:\n    break',
    'try:\n    llm_query(f"refuse @ {x}")\nexcept SubQueryError as e:\n    out.append(e.kind)',
]
_EXPRESSIONS = [
    '[score(f"@ {x}") for x in ITEMS]',
    '{x: llm_query(f"word @ {x}").strip() for x in ITEMS}',
    '[llm_query(f"word @ then {x}") for x in ITEMS if score(f"@ {x}") > 1]',
    'dict(Counter(llm_query(f"word @ {x}") for x in ITEMS))',
    'any(score(f"@ {x}") == 4 for x in ITEMS)',
    'sorted(ITEMS, key=lambda x: score(f"@ {x}"))',
    '[a for x in ITEMS if (a := llm_query(f"word @ {x}")) != "NO"]',
    'llm_query("word @ " + " ".join(notes))',
]


def reply(prompt):
    """By the prompt's first word. None is a refusal."""
    n = zlib.crc32(prompt.encode()) >> 8
    match prompt.split()[0]:
        case "number":
            return "many" if n % 7 == 0 else f"{n % 5}"
        case "json":
            return json.dumps({"n": n % 5})
        case "label":
            return ("yes", "no")[n % 2]
        case "refuse" if n % 3 == 0:
            return None
    return ("YES", "NO", "maybe")[n % 3]


def program(random, most_items=6):
    blocks = []
    for _ in range(random.randint(1, 3)):
        size = random.randint(2, most_items)
        steps = "\n".join(random.choices(_STEPS, k=random.randint(1, 3)))
        body = textwrap.indent(steps, "    ")
        blocks += random.choice(
            [
                [f"for x in range({size}):\n{body}"],
                [f"x = 0\nwhile x < {size}:\n    x += 1\n{body}"],
                [f"out.append({random.choice(_EXPRESSIONS).replace('ITEMS', f'range({size})')})"],
            ]
        )
    lines = "\n".join(blocks).splitlines()
    source = "\n".join(line.replace("@", str(number)) for number, line in enumerate(lines))
    ending = 'FINAL([out, notes, list(table.items()), total, last, open("log", "a+").tell()])'
    return f"{_PRELUDE}\n{source}\n{ending}\n"
