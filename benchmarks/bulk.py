"""Counts the calls that the bulk functions take, and how often their guarantees hold.

    python -m benchmarks.bulk DATA_FOLDER [PART ...] [--seeds N]

The parts are calls, peers, guarantee, intervals, join and rank, and two that run the whole command:
embedded and million. The first six drive their logic with a scripted model that gives the
published labels. "Noisy" gives one row in ten another label at random, and the same one each time.
`peers` needs FRLM_PEERS, a virtual environment with `benchmarks/peers/cascades.txt` installed.
"""

import argparse
import copy
import csv
import json
import os
import re
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from frlm_worker.runtime.bulk import tournament
from frlm_worker.runtime.bulk.saving import cascade, counting, pairing
from frlm_worker.runtime.bulk.saving.cascade import NO, UNASKED, YES, Teacher
from tests.support.cli import Machine, wait_until
from tests.support.model_server import model_server

FIDELITY = 0.95
NOISE = 0.1
RANDOM_TRAINING_ROWS = (250, 1000, 2000)


class Table:
    def __init__(self, texts, labels):
        self.texts, self.labels = list(texts), np.unique(labels, return_inverse=True)[1]
        self.count = self.labels.max() + 1
        self._teacher = Teacher(self.texts, self.labels.__getitem__, self.count)

    def teacher(self):
        """A new one, which shares the features."""
        teacher = copy.copy(self._teacher)
        teacher.labels = teacher.labels.copy()
        return teacher

    def noisy(self):
        random, size = np.random.default_rng(0), len(self.labels)
        others = (self.labels + random.integers(1, self.count, size)) % self.count
        return Table(self.texts, np.where(random.random(size) < NOISE, others, self.labels))

    def part(self, rows):
        return Table([self.texts[row] for row in rows], self.labels[rows])

    def with_fidelity(self, seed, teacher=None):
        """The share of calls, the fidelity, and the worst label's recall."""
        teacher = teacher or self.teacher()
        outcome = cascade.with_fidelity(teacher, FIDELITY, np.random.default_rng(seed))
        asked = teacher.labels != UNASKED
        agrees = asked | (outcome.guesses == self.labels)
        worst = min(agrees[self.labels == label].mean() for label in range(self.count))
        return asked.mean(), agrees.mean(), worst


def sms(data):
    lines = (data / "sms-spam/SMSSpamCollection").read_text("utf-8").rstrip("\n").split("\n")
    labels, texts = zip(*(line.split("\t", 1) for line in lines), strict=True)
    return Table(texts, labels)


def trec(data):
    lines = (data / "trec/train_5500.label").read_text("latin-1").rstrip("\n").split("\n")
    return Table([line.split(" ", 1)[1] for line in lines], [line.split(":")[0] for line in lines])


def report_fidelity(name, runs):
    calls, fidelity, recall = np.array(runs).T
    print(
        f"{name}: calls {calls.mean():.1%} ({calls.min():.1%} to {calls.max():.1%}), fidelity "
        f"{fidelity.mean():.1%}, worst label's recall {recall.mean():.0%}, "
        f"missed in {(fidelity < FIDELITY).sum()} of {len(runs)}"
    )


def calls(data, seeds):
    for name, table in (("SMS", sms(data)), ("TREC", trec(data))):
        for kind, each in ((name, table), (f"{name}, noisy", table.noisy())):
            report_fidelity(kind, [each.with_fidelity(seed) for seed in range(seeds or 20)])


def peers(data, seeds):
    """Each gets frlm's last student, and students taught on random rows. Teaching is counted."""
    for name, table in (("SMS", sms(data)), ("TREC", trec(data))):
        cases, runs = [], []
        for seed in range(seeds or 10):
            teacher, taught = table.teacher(), {}

            def student(without=None, teacher=teacher, taught=taught):
                new = Teacher.student(teacher, without)
                if without is None:  # the later ones only look for rare labels
                    taught["frlm's"] = new, teacher.unasked()
                return new

            teacher.student = student
            runs.append(table.with_fidelity(seed, teacher))
            for size in RANDOM_TRAINING_ROWS:
                other = table.teacher()
                other.ask(np.random.default_rng(seed).choice(len(table.texts), size, replace=False))
                taught[f"{size} random rows'"] = other.student(), other.unasked()
            for kind, (each, rows) in taught.items():
                guesses, margins = (values[rows].tolist() for values in each.guess())
                case = {"student": kind, "seed": seed, "rows": len(table.texts)}
                case |= {"guesses": guesses, "margins": margins}
                cases.append(case | {"labels": table.labels[rows].tolist()})
        report_fidelity(f"{name}, frlm", runs)
        script = Path(__file__).with_name("peers") / "cascades.py"
        python = Path(os.environ["FRLM_PEERS"], "bin", "python")
        offline = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}  # or importing LOTUS dials
        subprocess.run(
            [python, script], input=json.dumps(cases), text=True, check=True, env=offline
        )


def guarantee(data, seeds):
    """On 1,500 rows each. With noisy labels the student alone would miss, so the proof decides."""
    messages, random = sms(data), np.random.default_rng(0)
    questions = trec(data).part(range(1, 3000, 2)).noisy()
    skewed = messages.part(range(1, 3000, 2)).noisy()
    tables = {
        "skewed, noisy": skewed,
        "sorted, noisy": questions.part(np.argsort(questions.labels, kind="stable")),
        "unlearnable, 7% rare": Table(skewed.texts, random.random(1500) < 0.07),
    }
    for name, table in tables.items():
        report_fidelity(name, [table.with_fidelity(seed) for seed in range(seeds or 200)])
    for name, table in (("SMS", messages), ("SMS, 1,500 noisy", skewed)):
        table, runs = Table(table.texts, 1 - table.labels), []  # spam is YES
        for seed in range(seeds or (200 if len(table.texts) < 2000 else 20)):
            cascade.with_recall(teacher := table.teacher(), 0.9, np.random.default_rng(seed))
            found = (teacher.labels == YES).sum() / (table.labels == YES).sum()
            runs.append(((teacher.labels != UNASKED).mean(), found))
        asked, found = np.array(runs).T
        print(
            f"{name}, recall=0.9: calls {asked.mean():.1%}, recall {found.mean():.1%}, "
            f"missed in {(found < 0.9).sum()} of {len(runs)}"
        )


def intervals(data, seeds):
    for name, table in (("SMS", sms(data)), ("TREC, noisy", trec(data).noisy())):
        true, held, asked = np.bincount(table.labels), [], []
        for seed in range(seeds or 1000):
            found = counting.within_margin(
                each := table.teacher(), 0.02, np.random.default_rng(seed)
            )
            held.append([c.low <= count <= c.high for c, count in zip(found, true, strict=True)])
            asked.append((each.labels != UNASKED).sum())
        print(
            f"{name}, margin 0.02: {np.mean(asked):,.0f} calls; the worst label's interval held "
            f"in {np.mean(held, axis=0).min():.1%} of {len(held):,} draws"
        )


def join(data, seeds):
    random = np.random.default_rng(0)

    def garbled(text):
        """Drops a third of the words, and a letter from a third of the rest."""
        words = [word for word in text.lower().split() if random.random() > 1 / 3] or ["?"]
        cuts = [random.integers(len(word) * 3) for word in words]
        return " ".join(w[:at] + w[at + 1 :] for w, at in zip(words, cuts, strict=True))

    questions = list(dict.fromkeys(trec(data).texts))[-1000:]
    cases = {"questions and garbled copies": (questions, [*map(garbled, questions)], range(1000))}
    asked, sentences, partners = [], [], []
    for article in json.loads((data / "xquad/en.json").read_text("utf-8")):
        for paragraph in article["paragraphs"]:
            parts = re.split(r"(?<=[a-z)][.?!]) (?=[A-Z])", paragraph["text"])
            for each in paragraph["questions"]:
                holding = [at for at, part in enumerate(parts) if each["answer"] in part]
                if len(holding) == 1:
                    asked.append(each["question"])
                    partners.append(len(sentences) + holding[0])
            sentences += parts
    cases["XQuAD's questions and the sentences that answer them"] = asked, sentences, partners
    for name, (left, right, partners) in cases.items():
        size, true = len(left) * len(right), np.arange(len(left)) * len(right) + partners
        for recall in (None, 0.9):

            def ask(pairs, true=true):
                return np.where(np.isin(pairs, true), YES, NO)

            found = pairing.join(left, right, ask, recall, random)
            print(
                f"{name}, {len(left):,} by {len(right):,}, recall={recall}: asked "
                f"{1 - found.unasked / size:.2%}, found {len(found.pairs) / len(true):.1%}"
            )


def rank(data, seeds):
    for noise in (0, NOISE):
        runs = []
        for seed in range(seeds or 20):
            random, asked = np.random.default_rng(seed), []

            def judge(matches, random=random, asked=asked, noise=noise):
                asked += matches
                return [random.choice(m) if random.random() < noise else max(m) for m in matches]

            best, _ = tournament.best(random.permutation(2000).tolist(), 10, judge)
            runs.append((len(asked), sum(each >= 1990 for each in best)))
        most, right = max(run[0] for run in runs), np.mean([run[1] for run in runs])
        print(f"best 10 of 2,000, {noise:.0%} of picks random: {most} calls, {right:.1f} right")


def write_rows(path, texts):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(["text"] if t is None else [t] for t in (None, *texts))


def embedded(data, seeds):
    """The model labels every row first, so that the truth is known. The cache then answers."""
    with tempfile.TemporaryDirectory() as folder, Machine(folder) as machine:
        write_rows(Path(folder, "t.csv"), sms(data).texts[1::2][:800])

        def labelled(*flags):
            ask = "ask", "Is this text message spam?", "t.csv", "--labels", "spam,ham"
            machine.json(*ask, "--out", "o.jsonl", *flags, timeout_s=3600)
            return [json.loads(line) for line in Path(folder, "o.jsonl").read_text().splitlines()]

        whole = [row["label"] for row in labelled()]
        for seed in range(seeds or 1):
            rows = labelled("--fidelity", FIDELITY, "--seed", seed)
            agree = np.mean([row["label"] == label for row, label in zip(rows, whole, strict=True)])
            by = Counter(row["by"] for row in rows)
            print(f"embedded, {dict(Counter(whole))}: {dict(by)}, fidelity {agree:.1%}")


def million(data, seeds):
    """Each row is a message, with a third of its words left out. The first run is killed."""
    table, random, size = sms(data), np.random.default_rng(0), 1_000_000
    picks, words = random.integers(len(table.texts), size=size), [t.split() for t in table.texts]
    names, asked = np.array(["ham", "spam"])[table.labels[picks]], Counter()

    def text(number):
        kept = random.random(len(whole := words[picks[number]])) > 1 / 3
        return " ".join([*(w for w, keep in zip(whole, kept, strict=True) if keep), f"#{number}"])

    def script(request):
        asked[number := int(request.prompt.rpartition("#")[2])] += 1
        return names[number]

    with (
        tempfile.TemporaryDirectory() as folder,
        Machine(folder) as machine,
        model_server(script, record=False) as server,
    ):
        write_rows(Path(folder, "t.csv"), map(text, range(size)))
        flags = "--labels", "ham,spam", "--model", server.spec(), "--no-cache"
        first = machine.start("ask", "Spam?", "t.csv", "--fidelity", FIDELITY, *flags)
        wait_until(lambda: len(asked) > 140 and time.sleep(0.3) is None, timeout_s=1200)
        first.kill()
        before, started, peak, cpu_s = len(asked), time.monotonic(), 0, {}
        run = machine.start("resume", "last", "--out", "o.csv", "--json")
        while run.poll() is None:
            with suppress(psutil.Error):
                family = [parent := psutil.Process(run.pid), *parent.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
                cpu_s |= {each.pid: sum(each.cpu_times()[:2]) for each in family}
            time.sleep(0.2)
        result = run.json()
        with Path(folder, "o.csv").open(encoding="utf-8-sig", newline="") as file:
            agree = np.mean(names == [row["label"] for row in csv.DictReader(file)])
    print(
        f"{result['status']}: {result['answer']}; {before} calls before the kill, {len(asked):,} "
        f"in all, {asked.total() - len(asked)} twice; fidelity {agree:.2%}; "
        f"{time.monotonic() - started:.0f} s, {sum(cpu_s.values()):.0f} s of processor time, "
        f"{peak / 2**30:.2f} GiB over all processes"
    )


def main():
    usual = [calls, guarantee, intervals, join, rank]
    parts = {part.__name__: part for part in (*usual, peers, embedded, million)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--seeds", type=int)
    given = parser.parse_args()
    for part in [parts[name] for name in given.parts] or usual:
        part(given.data, given.seeds)


if __name__ == "__main__":
    main()
