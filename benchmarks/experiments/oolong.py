"""OOLONG and OOLONG-Pairs, whole or cut down. Right answers follow from the rows' labels."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from random import Random
from statistics import fmean

from benchmarks.experiments.programs import LABELS, ROW, pair_up, tally
from benchmarks.experiments.scoring import Task, oolong_score, pairs_score

MAX_DRAWS = 1000
NUMBER, ENTITY, HUMAN, PLACE, SHORT, CONCEPT = LABELS


def _both(first: str, second: str, *dated: str) -> tuple[dict, dict]:
    return ({"any": [first, second], **({"dated": dated} if dated else {})},) * 2


def _one_and_other(*sides: dict[str, str]) -> tuple[dict, ...]:
    return tuple(
        {"counts": [(label, int(n[0]), "+" not in n) for label, n in side.items()]}
        for side in sides
    )


# The conditions of the 20 queries in the appendix of arXiv 2512.24601. "1+" is at least one.
QUERIES = (
    _both(NUMBER, PLACE),
    _both(ENTITY, HUMAN),
    _both(CONCEPT, SHORT),
    _both(HUMAN, PLACE, HUMAN, "after", "2023-01-06"),
    _both(ENTITY, NUMBER, ENTITY, "before", "2023-03-15"),
    _both(PLACE, SHORT),
    _both(CONCEPT, NUMBER, NUMBER, "after", "2023-02-01"),
    _both(HUMAN, CONCEPT),
    _both(ENTITY, PLACE, PLACE, "after", "2023-04-10"),
    _both(NUMBER, SHORT, SHORT, "before", "2023-05-20"),
    _one_and_other({ENTITY: "1+", SHORT: "1+"}, {ENTITY: "1"}),
    _one_and_other({NUMBER: "2+"}, {PLACE: "1+", HUMAN: "1+"}),
    _one_and_other({CONCEPT: "1"}, {SHORT: "1+", ENTITY: "1+"}),
    _one_and_other({HUMAN: "1+", NUMBER: "1+"}, {PLACE: "2"}),
    _one_and_other({ENTITY: "1+", PLACE: "1+", SHORT: "1+"}, {NUMBER: "1"}),
    _one_and_other({CONCEPT: "1+", HUMAN: "1+"}, {ENTITY: "2+", SHORT: "1"}),
    _one_and_other({NUMBER: "1"}, {PLACE: "1+", CONCEPT: "1+"}),
    _one_and_other({SHORT: "1+", HUMAN: "1"}, {ENTITY: "1+", NUMBER: "1+"}),
    _one_and_other({PLACE: "2+", ENTITY: "1+"}, {CONCEPT: "1", SHORT: "1"}),
    _one_and_other({NUMBER: "1+", HUMAN: "1+"}, {PLACE: "1+", ENTITY: "1+", SHORT: "1"}),
)


def _worded(condition: dict) -> str:
    if "counts" in condition:
        return " and ".join(
            f"{'exactly' if exactly else 'at least'} {n} labelled '{label}'"
            for label, n, exactly in condition["counts"]
        )
    text = "at least 1 labelled '{}' or '{}'".format(*condition["any"])
    if dated := condition.get("dated"):
        text += ", and any labelled '{}' are all dated {} {}".format(*dated)
    return text


def pairs_question(one: dict, other: dict) -> str:
    rule = f"each of the two has {_worded(one)}"
    if one != other:
        rule = f"one has {_worded(one)}, and the other has {_worded(other)}"
    return (
        f"Find every pair of different users where, counting their instances, {rule}. The labels "
        f"are not given, so judge each instance's by its meaning, from: {', '.join(LABELS)}. "
        "Give each pair once, on a line of its own, as (lower user id, higher user id)."
    )


def blind_scores(tasks: list[Task]) -> dict[str, float]:
    """By family, the best mean that a fixed program gets by giving every row the same label."""
    scores = defaultdict(lambda: defaultdict(list))
    for task in tasks:
        for label in LABELS if task.labels else ():
            rows = [(*row[:3], label) for row in ROW.findall(task.files["context.txt"])]
            answer = (
                tally(rows, **task.plan)[0] if "kind" in task.plan else pair_up(rows, **task.plan)
            )
            scores[task.family][label].append(task.score(str(answer)))
    return {family: max(map(fmean, by_label.values())) for family, by_label in scores.items()}


class Oolong:
    def __init__(self, folder: Path) -> None:
        self.rows = ROW.findall((folder / "context-with-labels.txt").read_text(encoding="utf-8"))
        self._text = (folder / "context.txt").read_text(encoding="utf-8")
        self._questions = [json.loads(x) for x in (folder / "tasks.jsonl").read_text().splitlines()]

    def _context(self, rows: list[tuple]) -> dict[str, str]:
        found = list(ROW.finditer(self._text))
        head, tail = (
            part.replace(str(len(self.rows)), str(len(rows)))
            for part in (self._text[: found[0].start()], self._text[found[-1].end() :])
        )
        lines = ("Date: {} || User: {} || Instance: {}".format(*row) for row in rows)
        return {"context.txt": head + "\n".join(lines) + tail}

    def counting(self, size: int | None, random: Random) -> Iterator[Task]:
        """Cut down, each task has rows of its own, so that their scores are independent."""
        for each in self._questions:
            kind = each["task"].partition(".")[2]
            named = re.findall(r"label '(.+?)'", each["question"])
            # A tie for the least common label would let most guesses through.
            for _ in range(MAX_DRAWS):
                rows = random.sample(self.rows, size) if size else self.rows
                if len(right := tally(rows, kind, named)) == 1 or not size:
                    break
            yield Task(
                "OOLONG",
                f"oolong-{each['id']}",
                each["question"],
                self._context(rows),
                "oolong",
                {"kind": kind, "named": named},
                partial(oolong_score, right),
                [row[3] for row in rows],
            )

    def pairing(self, size: int | None, random: Random) -> Iterator[Task]:
        """The paper's context for pairs has 32K tokens, a quarter of these rows.

        Rows are drawn a user at a time, or hardly a user would have two. A draw with no right pair
        is made again, since an empty answer would solve it.
        """
        by_user = defaultdict(list)
        for row in self.rows:
            by_user[row[1]].append(row)
        size = size or len(self.rows) // 4
        # In steps of 7, so that the first few are of all three kinds.
        for number in (n * 7 % len(QUERIES) for n in range(len(QUERIES))):
            one, other = QUERIES[number]
            for _ in range(MAX_DRAWS):
                users = random.sample(list(by_user), len(by_user))
                rows = [row for user in users for row in by_user[user]][:size]
                if right := pair_up(rows, one, other):
                    break
            else:
                raise SystemExit(f"{size} rows hold no pair for query {number + 1}; raise --rows")
            random.shuffle(rows)
            yield Task(
                "OOLONG-Pairs",
                f"pairs-{number + 1}",
                pairs_question(one, other),
                self._context(rows),
                "pairs",
                {"one": one, "other": other},
                partial(pairs_score, right),
                [row[3] for row in rows],
            )
