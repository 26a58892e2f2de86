"""Twelve tasks to tune on, and six that are held out. Code computes each right answer.

The questions, messages, reviews, articles and source are real. Logs and contracts are made up.
"""

import ast
import csv
import json
import random
import re
import shutil
import sysconfig
from collections import Counter, defaultdict
from datetime import datetime, timedelta
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from tests.support.contracts import write_contracts

ROW = re.compile(r"^Date: (.*?) \|\| User: (\d+) \|\| Instance: (.*) \|\| Label: (.*)$", re.M)
ONE_ROW = (
    " (The sub-query model can label only one row in each prompt, and only if it is given the six "
    "category names as labels=.)"
)
NO_MODEL = " (No sub-query model is available.)"
SERVICES = ("auth", "billing", "search", "mailer")


class Task(NamedTuple):
    name: str
    path: Path
    question: str
    answer: object


def labelled_rows(data):
    """Each is a date, a user, a question and its label."""
    return ROW.findall((data / "oolong/context-with-labels.txt").read_text())


def held_out(data, folder):
    rows, oolong = labelled_rows(data), data / "oolong/context.txt"
    in_2024 = Counter(label for date, _, _, label in rows if date.endswith("2024"))
    logs, events = _logs(folder / "logs-b", seed=2)
    slowest = max(events, key=lambda event: event["ms"])
    tree, modules = _source(folder, "asyncio")
    coroutines = {name: _count(module, ast.AsyncFunctionDef) for name, module in modules.items()}
    reviews, table = _reviews(data, folder / "reviews.tsv")
    funny = [kind for kind, text in reviews if re.search(r"\bfunny\b", text)]
    contracts = folder / "contracts-b"
    planted = write_contracts(contracts, 16)
    articles, texts = _articles(data, folder / "artikel", "de")
    years = {year for text in texts.values() for year in re.findall(r"\b18\d\d\b", text)}
    return [
        Task("oolong-year", oolong,
             "How many questions dated in 2024 are of the category 'location'?" + ONE_ROW,
             in_2024["location"]),
        Task("log-slowest", logs,
             "What is the id of the request that took longest?" + NO_MODEL, slowest["id"]),
        Task("source-async", tree,
             "Which file has the most `async def` definitions? Give its base name." + NO_MODEL,
             max(coroutines, key=coroutines.get)),
        Task("table-reviews", table,
             "How many positive reviews have the word 'funny', as a whole word?" + NO_MODEL,
             funny.count("positive")),
        Task("contracts-unpaid", contracts,
             "How many contracts can be ended over an unpaid invoice?" + NO_MODEL,
             len({name for name, _, clause in planted if "unpaid" in clause})),
        Task("articles-years", articles,
             "How many distinct numbers from 1800 to 1899 stand in these articles, written as four "
             "digits and as a word of their own?" + NO_MODEL, len(years)),
    ]  # fmt: skip


def tuning(data, folder):
    rows, oolong = labelled_rows(data), data / "oolong/context.txt"
    counts = Counter(label for *_, label in rows)
    by_user = defaultdict(Counter)
    for _, user, _, label in rows:
        by_user[user][label] += 1
    users = [user for user, labels in by_user.items() if labels["abbreviation"] >= 2]
    logs, events = _logs(folder / "logs", seed=1)
    errors = Counter(event["service"] for event in events if event["status"] >= 500)
    tree, modules = _source(folder, "email")
    classes = [n for m in modules.values() for n in ast.walk(m) if isinstance(n, ast.ClassDef)]
    messages, table = _messages(data, folder / "messages.csv")
    spam = [text for kind, text in messages if kind == "spam"]
    contracts = folder / "contracts"
    planted = write_contracts(contracts, 24)
    days = [int(re.search(r"\d+", clause)[0]) for *_, clause in planted]
    articles, _ = _articles(data, folder / "articles", "en")
    return [
        Task("oolong-count", oolong,
             "How many questions are of the category 'numeric value'?" + ONE_ROW,
             counts["numeric value"]),
        Task("oolong-pairs", oolong,
             "How many unordered pairs of users are there in which both have at least two "
             "questions of the category 'abbreviation'?" + ONE_ROW, len([*combinations(users, 2)])),
        Task("oolong-user", oolong, "Which user id has the most questions?" + NO_MODEL,
             max(by_user, key=lambda user: by_user[user].total())),
        Task("log-needle", logs,
             "One line says that a certificate has expired. For which host?" + NO_MODEL,
             "edge-41.internal"),
        Task("log-errors", logs,
             "Which service gave the most responses with a 5xx status?" + NO_MODEL,
             errors.most_common(1)[0][0]),
        Task("source-classes", tree,
             "How many classes does this package define, nested ones included?" + NO_MODEL,
             len(classes)),
        Task("source-where", tree,
             "Which file defines the function make_msgid? Give its base name." + NO_MODEL,
             "utils.py"),
        Task("table-count", table,
             "How many spam messages contain 'prize', in any letter case?" + NO_MODEL,
             sum("prize" in text.lower() for text in spam)),
        Task("table-distinct", table,
             "How many distinct texts are there among the spam messages?" + NO_MODEL,
             len(set(spam))),
        Task("contracts-none", contracts,
             "How many contracts have no clause by which a party can end them?" + NO_MODEL,
             24 - len({name for name, *_ in planted})),
        Task("contracts-notice", contracts,
             "What is the longest notice, in days, that any clause demands for ending a contract?"
             + NO_MODEL, max(days)),
        Task("articles-fact", articles,
             "How many points did the Panthers' defense give up?" + NO_MODEL, 308),
    ]  # fmt: skip


def is_right(given, wanted):
    """A number or name may stand in a short sentence, if no other number does."""
    text = given if isinstance(given, str) else json.dumps(given)
    if isinstance(wanted, int):
        return {each.replace(",", "") for each in re.findall(r"\d[\d,]*", text)} == {str(wanted)}
    return len(text) < 200 and bool(re.search(rf"(?<!\w){re.escape(wanted)}(?!\w)", text))


def _logs(folder, seed):
    folder.mkdir()
    draw, at, events = random.Random(seed), datetime(2025, 3, 1), []
    for day in range(6):
        lines = []
        for _ in range(8000):
            at += timedelta(seconds=draw.randint(1, 20))
            event = {
                "service": draw.choice(SERVICES),
                "id": f"{draw.getrandbits(40):010x}",
                "status": draw.choices((200, 404, 500, 503), (90, 6, 2, 2))[0],
                "ms": int(draw.lognormvariate(4, 1.2)),
            }
            events.append(event)
            took = f"{event['ms']}ms" if event["ms"] < 5000 else f"{event['ms'] / 1000:.3f}s"
            line = "{} [{service}] req={id} status={status} took={}"
            lines.append(line.format(at.isoformat(), took, **event))
        if day == 4:
            lines.insert(3111, f"{at.date()}T02:00:00 [proxy] x509 cert expired: edge-41.internal")
        (folder / f"app-{day}.log").write_text("\n".join(lines) + "\n")
    return folder, events


def _source(folder, package):
    """A copy of a package of Python's own library, and each file's syntax tree."""
    original = Path(sysconfig.get_path("stdlib"), package)
    shutil.copytree(original, folder / package, ignore=shutil.ignore_patterns("__pycache__"))
    paths = sorted((folder / package).rglob("*.py"))
    names = [str(path.relative_to(folder / package)) for path in paths]
    return folder / package, {
        n: ast.parse(p.read_text()) for n, p in zip(names, paths, strict=True)
    }


def _count(module, kind):
    return sum(isinstance(node, kind) for node in ast.walk(module))


def _messages(data, path):
    lines = (data / "sms-spam/SMSSpamCollection").read_text().rstrip("\n").split("\n")
    return _table(path, ("kind", "text"), [line.strip().split("\t", 1) for line in lines], ",")


def _reviews(data, path):
    lines = (data / "sst2/stsa.binary.dev").read_text().splitlines()
    rows = [(("negative", "positive")[int(line[0])], line[2:]) for line in lines]
    return _table(path, ("sentiment", "review"), rows, "\t")


def _table(path, columns, rows, delimiter):
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([columns, *rows])
    return rows, path


def _articles(data, folder, language):
    folder.mkdir()
    texts = {
        article["title"]: "\n\n".join(paragraph["text"] for paragraph in article["paragraphs"])
        for article in json.loads((data / f"xquad/{language}.json").read_text())
    }
    for title, text in texts.items():
        (folder / f"{title}.txt").write_text(text)
    return folder, texts
