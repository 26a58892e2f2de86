"""Scores the embedded models on labels, questions, invoices and everyday requests.

    python -m benchmarks.no_key labels|xquad|invoices|everyday|speed DATA [MORE_DATA] [--tuning]

DATA holds trec/, sst2/, sms-spam/ and xquad/. MORE_DATA, by default the same folder, holds:

    banking77/   train.csv and test.csv, from banking_data/ of PolyAI-LDN/task-specific-datasets
    invoices/    each PDF and its JSON, from tests/compare/ of invoice-x/invoice2data
    sroie/       box/ and key/, from data/ of zzzDavid/ICDAR-2019-SROIE

Each set is cut in two by a fixed rule. This scores the held-out part, or with --tuning the other.
A row of which the method is unsure is scored by its best guess.
"""

import argparse
import csv
import io
import json
import random
import re
import resource
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import mean

import frlm
from frlm_worker.runtime.bulk.support import supports

TREC = {
    "ABBR": ("abbreviation", "an abbreviation, or what one stands for"),
    "ENTY": ("entity", "a thing, such as an animal, colour, product or event"),
    "DESC": ("description", "a definition, explanation or reason"),
    "HUM": ("person", "a person or a group of people"),
    "LOC": ("location", "a place, such as a city or country"),
    "NUM": ("number", "a number, date, amount or distance"),
}
FIELDS = {"issuer": {"type": "string"}, "date": {"type": "string"}, "total": {"type": "number"}}

Rows = list[tuple[str, str]]  # (text, label)
Cases = dict[
    str, str | None
]  # each question, and what its answer must hold; None if it must decline


def halves(rows: Rows, options: argparse.Namespace) -> tuple[Rows, Rows]:
    """The rows to score, and those from which examples come."""
    rows = list(rows)
    random.Random(0).shuffle(rows)
    tuning, held_out = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    return (tuning, held_out) if options.tuning else (held_out, tuning)


def as_csv(header: list[str], rows: list) -> str:
    file = io.StringIO()
    csv.writer(file).writerows([header, *rows])
    return file.getvalue()


def classify(name: str, question: str, rows: Rows, labels, examples: Rows | None = None) -> None:
    table = {"rows.csv": as_csv(["text", "gold"], rows)}
    given = {"labels": labels, "column": "text", "gold": "gold", "examples": examples}
    with tempfile.TemporaryDirectory() as folder:
        result = frlm.ask(question, text=table, out=(out := Path(folder, "out.jsonl")), **given)
        if result.status != "complete":
            print(f"{name}: {result.status} {result.error or result.gaps}", flush=True)
            return
        written = list(map(json.loads, out.read_text("utf-8").split("\n")[:-1]))
    sure = [row["label"] == row["gold"] for row in written if row["status"] == "ok"]
    said = {key: result.answer.get(key) for key in ("accuracy", "expected_accuracy", "unsure")}
    said["mean confidence"] = round(mean(row["confidence"] for row in written), 3)
    said["accuracy where sure"] = round(mean(sure), 3)
    said["spam found"] = result.answer["by_label"].get("spam", {}).get("recall")
    print(f"{name} ({len(rows)} rows): {said}", flush=True)


def intents(options: argparse.Namespace) -> tuple[list[str], Rows, Rows]:
    """A dozen of the 77, with their test and training rows. Tuning had the first two dozen."""

    def read(name: str) -> Rows:
        with (options.more / "banking77" / name).open(encoding="utf-8") as file:
            return [(row["text"], row["category"]) for row in csv.DictReader(file)]

    names = sorted({label for _, label in read("train.csv")})
    random.Random(0).shuffle(names)
    names = names[:12] if options.tuning else names[24:36]
    test, train = ([r for r in read(f) if r[1] in names] for f in ("test.csv", "train.csv"))
    return names, test, random.Random(0).sample(train, len(train))


def messages(options: argparse.Namespace) -> Rows:
    lines = (options.data / "sms-spam/SMSSpamCollection").read_text("utf-8").strip().split("\n")
    return [(text, label) for label, text in (line.split("\t", 1) for line in lines)]


def labels(options: argparse.Namespace) -> None:
    names, test, train = intents(options)
    tens = [row for name in names for row in [r for r in train if r[1] == name][:10]]
    classify("Intents, from names", "What does the customer want?", test, names)
    classify("Intents, 10 examples each", "What does the customer want?", test, names, tens)

    scored, _ = halves(messages(options), options)
    classify("SMS", "Is this SMS spam?", scored[:600], ["spam", "ham"])

    def questions(name: str) -> Rows:
        lines = (options.data / "trec" / name).read_text("latin-1").strip().split("\n")
        return [(line.split(" ", 1)[1], TREC[line.split(":")[0]][0]) for line in lines]

    taught, others = halves(questions("train_5500.label"), options)
    scored = others[:500] if options.tuning else questions("TREC_10.label")
    asked = "What kind of answer does this question ask for?", scored, dict(TREC.values())
    classify("TREC, from definitions", *asked)
    classify("TREC, 500 examples", *asked, taught[:500])

    lines = (options.data / "sst2/stsa.binary.dev").read_text("utf-8").strip().split("\n")
    tones = ["negative", "positive"]
    scored, _ = halves([(line[2:], tones[int(line[0])]) for line in lines], options)
    classify("SST-2", "Is this review positive or negative?", scored[:100], tones)


def speed(options: argparse.Namespace) -> None:
    def cpu_s() -> float:
        whose = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
        return sum(sum(resource.getrusage(who)[:2]) for who in whose)

    started_s, before_s = time.perf_counter(), cpu_s()
    table = {"rows.csv": as_csv(["text", "gold"], messages(options)[:5000])}
    result = frlm.ask("Is this SMS spam?", text=table, labels="spam,ham", column="text", no_cache=1)
    wall_s, used_s = time.perf_counter() - started_s, cpu_s() - before_s
    print(f"{result.answer['rows']:,} rows: {wall_s:.0f} s, and {used_s:.0f} s of CPU")


def articles(options: argparse.Namespace, language: str, folder: Path) -> tuple[list, list]:
    """Writes three in four of them. Gives the questions on those, and on the others."""
    present, absent = [], []
    text = (options.data / f"xquad/{language}.json").read_text("utf-8")
    for number, article in enumerate(json.loads(text)):
        if number % 4 != 3:
            paragraphs = "\n\n".join(each["text"] for each in article["paragraphs"])
            (folder / f"{article['title']}.txt").write_text(paragraphs, "utf-8")
        if (number < 12) == options.tuning:
            asked = [question for each in article["paragraphs"] for question in each["questions"]]
            (absent if number % 4 == 3 else present).extend(asked)
    return present, absent


def xquad(options: argparse.Namespace) -> None:
    for language in options.languages.split(","):
        with tempfile.TemporaryDirectory() as folder:
            present, absent = articles(options, language, Path(folder))
            draw, right, declined = random.Random(language).sample, 0, 0
            for case in draw(present, options.questions):
                answer = frlm.ask(case["question"], folder).answer or ""
                is_right = len(answer) < 300 and case["answer"].casefold() in answer.casefold()
                right += is_right
                if options.tuning and not is_right:
                    print(f"  {case['question']} [{case['answer']}] {answer}", flush=True)
            for case in (absent := draw(absent, options.questions // 3)):
                result = frlm.ask(case["question"], folder)
                declined += result.answer is None and result.status != "failed"
        counts = f"{right} of {options.questions} right, {declined} of {len(absent)} declined"
        print(f"{language}: {counts}", flush=True)


def score_fields(name: str, records: list[dict], golds: list[tuple[str, str, float]]) -> None:
    """An issuer is right if it holds the published name, or the name holds it."""
    marks = Counter[str]()
    for record, (issuer, date, total) in zip(records, golds, strict=True):
        found, wanted = (re.sub(r"\W", "", n or "").casefold() for n in (record["issuer"], issuer))
        marks["issuer"] += bool(found) and (found in wanted or wanted in found)
        marks["date"] += supports(record["date"] or "", date)
        marks["total"] += total is not None and record["total"] == total
        marks["null"] += sum(record[n] is None for n in FIELDS)
        marks["invented"] += sum(
            not supports(record[f"{n} quote"] or "", record[n]) for n in FIELDS
        )
    known = sum(value is not None for gold in golds for value in gold)
    print(f"{name}: {sum(marks[n] for n in FIELDS)} of {known} right; {dict(marks)}")


def receipt(path: Path) -> str:
    """Its transcribed boxes, as lines from top to bottom."""
    boxes, lines = [], []
    for box in filter(str.strip, path.read_text("utf-8").splitlines()):
        *corners, text = box.split(",", 8)
        left, top, bottom = (int(corners[at]) for at in (0, 1, 5))
        boxes.append(((top + bottom) / 2, bottom - top, left, text))
    for middle, height, *placed in sorted(boxes):
        if not lines or middle - lines[-1][0] >= height / 2:
            lines.append((middle, []))
        lines[-1][1].append(placed)
    return "\n".join(" ".join(text for _, text in sorted(line)) for _, line in lines)


def invoices(options: argparse.Namespace) -> None:
    given = {"program": "fields", "schema": {"properties": FIELDS}}
    paths = sorted((options.more / "invoices").glob("*.pdf"))[not options.tuning :: 2]
    keys = [json.loads(path.with_suffix(".json").read_text("utf-8"))[0] for path in paths]
    golds = [(key["issuer"], key["date"][:10], key.get("amount")) for key in keys]
    score_fields("Invoices", frlm.ask("Invoices", *paths, **given).answer["records"], golds)

    paths = sorted((options.more / "sroie/box").glob("*.csv"))[0 if options.tuning else 5 :: 10]
    keys = [json.loads((options.more / f"sroie/key/{p.stem}.json").read_bytes()) for p in paths]
    golds = [
        (k["company"], k["date"], float(re.sub(r"[^\d.-]", "", k["total"]) or 0)) for k in keys
    ]
    texts = {f"{path.stem}.txt": receipt(path) for path in paths}
    score_fields("Receipts", frlm.ask("Receipts", text=texts, **given).answer["records"], golds)


def holding(intent: str, rows: Rows) -> str:
    """Matches an interval that holds the number of rows with that intent."""
    count = sum(intent in label for _, label in rows)
    lows, highs = ("|".join(map(str, r)) for r in (range(count + 1), range(count, len(rows) // 2)))
    return rf"\((?:{lows}) to (?:{highs})\)"


def tickets(options: argparse.Namespace) -> tuple[str, Cases, Cases]:
    """A table, the questions about it, and those about the folder of articles."""
    _, test, _ = intents(options)
    draw = random.Random(1)
    sample = draw.sample(test, 200)
    rows = [
        (number, draw.choice(["North", "South", "West"]), draw.choice(["open", "closed"]), *rest)
        for number, (text, _) in enumerate(sample, 1)
        for rest in [(draw.randint(1, 500), text)]
    ]

    def count(test) -> str:
        return rf"\b{sum(map(test, rows)):,}\b"

    by_region = {r[1]: sum(each[3] for each in rows if each[1] == r[1]) for r in rows}
    total = sum(by_region.values())
    of_table = {
        "How many rows are there?": r"\b200\b",
        "What columns does it have?": "ticket_id, region, status, refund, message",
        "What is the total refund?": f"{total:,}",
        "What's the average refund?": re.escape(f"{total / 200:g}"),
        "How many tickets are still open?": count(lambda row: row[2] == "open"),
        "How many tickets came from the West region?": count(lambda row: row[1] == "West"),
        "Which region has the highest total refund?": max(by_region, key=by_region.__getitem__),
        "How many refunds are over 400?": count(lambda row: row[3] > 400),
        "How many messages mention a card?": count(
            lambda row: bool(re.search(r"(?i)\bcards?\b", row[4]))
        ),
        "How many messages are about exchange rates?": holding("exchange_rate", sample),
        "What are the main themes?": "'themes': ",
        "How many tickets per region?": "North: " + count(lambda row: row[1] == "North"),
        "What share of tickets are closed?": f"{sum(r[2] == 'closed' for r in rows) / 2:g} ?%",
        "Is there a link between region and refund size?": None,
    }
    of_folder = {
        "How many documents are there?": r"\b18\b",
        "How many files mention Tesla?": r"^1 of 18",
        "Who did the Broncos beat in the divisional round?": "Steelers",
        "In what year did Tesla die?": "1943",
        "Who won the 2018 football World Cup?": "^None$",
        "Compare Warsaw with the Normans' homeland.": None,
    }
    header = ["ticket_id", "region", "status", "refund", "message"]
    return as_csv(header, rows), of_table, of_folder


def orders(options: argparse.Namespace) -> tuple[str, Cases, Cases]:
    """The same, written after the programs and before they were run on it."""
    draw, cities = random.Random(2), ["Leeds", "Oslo", "Porto", "Turin"]
    sample = draw.sample(intents(options)[1], 150)
    rows = [
        (f"A{n}", draw.choice(cities), draw.choice(["lamp", "desk", "chair"]), *figures, text)
        for n, (text, _) in enumerate(sample)
        for figures in [(draw.randint(1, 9), draw.randint(500, 30_000) / 100)]
    ]

    def exactly(number: float) -> str:
        return rf"(?<![\d,.]){re.escape(f'{round(number, 2):,}')}(?![\d,])"

    by_city = Counter(row[1] for row in rows)
    in_oslo = [row[4] for row in rows if row[1] == "Oslo"]
    of_table = {
        "How many orders are in this file?": exactly(150),
        "What are the column names?": "order_id, city, product, quantity, price, comment",
        "What's the highest price?": exactly(max(row[4] for row in rows)),
        "Sum of quantity": exactly(sum(row[3] for row in rows)),
        "What is the average price in Oslo?": rf"\b{int(mean(in_oslo))}\.",
        "Which city has the most orders?": by_city.most_common(1)[0][0],
        "How many different products are there?": exactly(3),
        "How many orders are for a desk?": exactly(sum(row[2] == "desk" for row in rows)),
        "How many orders have a quantity of more than 5?": exactly(sum(r[3] > 5 for r in rows)),
        "Total quantity by product": "lamp: " + exactly(sum(r[3] for r in rows if r[2] == "lamp")),
        "How many comments are about a transfer?": holding("transfer", sample),
        "What topics come up most in the comments?": "'themes': ",
        "What did order A17 cost?": exactly(rows[17][4]),
        "Will sales go up next quarter?": None,
    }
    of_folder = {
        "How many files are in this folder?": r"\b18\b",
        "Which documents mention oxygen?": "Oxygen",
        "How many points did the Panthers defense give up?": "308",
        "What is the capital of Australia?": "^None$",
        "What are the main topics of these articles?": "'themes': ",
        "Write a quiz from these articles.": None,
    }
    header = ["order_id", "city", "product", "quantity", "price", "comment"]
    return as_csv(header, rows), of_table, of_folder


def everyday(options: argparse.Namespace) -> None:
    """The tables' texts are real, and their other columns are drawn at random."""
    name, make = ("tickets.csv", tickets) if options.tuning else ("orders.csv", orders)
    rows, of_table, of_folder = make(options)
    right = declined = 0
    with tempfile.TemporaryDirectory() as folder:
        (table := Path(folder, name)).write_text(rows, "utf-8")
        (texts := Path(folder, "articles")).mkdir()
        articles(options, "en", texts)
        for path, cases in ((table, of_table), (texts, of_folder)):
            for question, accept in cases.items():
                result = frlm.ask(question, path)
                is_declined = "--root" in (result.error or "")
                is_right = not result.error and bool(re.search(accept or "^$", str(result.answer)))
                right, declined = right + is_right, declined + is_declined
                mark = "right" if is_right else "declined" if is_declined else "WRONG"
                print(f"{mark:9}{question} {result.error or result.answer!s:.150}", flush=True)
    print(f"{right} right, and {declined} declined with a next step, of 20")


def main() -> None:
    parts = {each.__name__: each for each in (labels, xquad, invoices, everyday, speed)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", type=Path)
    parser.add_argument("more", type=Path, nargs="?")
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--languages", default="en,de,ru,zh")
    parser.add_argument("--questions", type=int, default=30, help="in each language")
    options = parser.parse_args()
    options.more = options.more or options.data
    parts[options.part](options)


if __name__ == "__main__":
    main()
