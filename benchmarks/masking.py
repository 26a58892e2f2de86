"""How much `--mask` finds, what it hides by mistake, and what it costs a model's labels.

    python -m benchmarks.masking DATA [--half tuning] [--labels 300]

DATA holds `personal-details/`, with presidio-research's `synth_dataset_v2.json`, the dev and test
files of UNER English-EWT, and PII-synthetic_dataset's `pii_syn_nano_en.json`. For `--labels` it
holds `sms-spam/`, `sst2/` and `trec/`. A detail is hidden only if no letter or digit of it is left.
Each sentence is masked alone. The rules were made on the `tuning` half: EWT's dev file, and
presidio's even templates.
"""

import argparse
import csv
import json
import random
import re
import tempfile
import time
from collections import Counter
from pathlib import Path

import trio

import frlm
from frlm_conductor.masking.requests import Draft
from frlm_conductor.masking.table import Table
from frlm_conductor.scheduling.fleet import Lane
from frlm_protocol.calls import Failure, Request
from frlm_protocol.masks import PLACEHOLDER, bare
from frlm_protocol.names import NAMES
from frlm_worker.models.encoder.names import Names

STRUCTURED = ("EMAIL_ADDRESS", "PHONE_NUMBER", "CREDIT_CARD", "IBAN_CODE", "US_SSN", "IP_ADDRESS")
STRUCTURED += ("US_DRIVER_LICENSE",)


def presidio(folder, tuning):
    for row in json.loads((folder / "synth_dataset_v2.json").read_text()):
        if row["template_id"] % 2 != tuning:
            spans = [
                (s["start_position"], s["end_position"], s["entity_type"]) for s in row["spans"]
            ]
            yield row["full_text"], spans


def nano(folder):
    """Its labels give values and no places. Those that are not in their text are left out."""
    numbers = r"EMAIL|SSN|PASSPORT|TAX|ACCOUNT|PHONE|IBAN|PAN$|ROUTING|LICENSE|AADHAR|CARD|VOTER"
    for row in json.loads((folder / "pii_syn_nano_en.json").read_text()):
        spans = []
        for each in row["NER"]:
            if (value := each.get("entity")) and (start := row["text"].find(value)) >= 0:
                is_number = re.search(f"{numbers}|PATIENT|INSURANCE|MEDICAL", each["label"])
                spans.append(
                    (start, start + len(value), "structured" if is_number else each["label"])
                )
        yield row["text"], spans


def ewt(folder, tuning):
    path = folder / f"en_ewt-ud-{'dev' if tuning else 'test'}.iob2"
    for lines in filter(None, map(str.splitlines, path.read_text().split("\n\n"))):
        text = next(line[9:] for line in lines if line.startswith("# text = "))
        spans, end = [], 0
        for _, word, tag, *_ in (line.split("\t") for line in lines if line[0] != "#"):
            if (start := text.find(word, end)) >= 0:
                end = start + len(word)
                if tag == "B-PER":
                    spans.append((start, end, "PERSON"))
                elif tag == "I-PER":
                    spans[-1] = spans[-1][0], end, "PERSON"
        yield text, spans


async def masked(texts, shared=None):
    """Each text as it would be sent: alone, or in a run with that table."""
    drafts = [Draft(Request(text)) for text in texts]
    pieces = list({piece: None for draft in drafts for piece in draft.pieces()})
    started = time.process_time()
    words = await Names(lambda *progress: None).find(pieces)
    assert not isinstance(words, Failure), words
    found, named, results = dict(zip(pieces, words, strict=True)), time.process_time(), []
    for draft in drafts:
        draft.study(table := shared or Table(), found)
        results.append(draft.finish(table)[0])
    size = sum(map(len, texts)) / 1000
    print(
        f"  KB for each second of CPU: names {size / (named - started):.1f}, "
        f"all else {size / (time.process_time() - named):.0f}"
    )
    return results


def hidden_places(sent):
    places, shift = set(), 0
    for match in PLACEHOLDER.finditer(sent.request.prompt):
        start, length = match.start() + shift, len(sent.values[bare(match[0])])
        places.update(range(start, start + length))
        shift += length - len(match[0])
    return places


async def recall(name, rows, show_misses):
    print(name)
    hits, totals = Counter(), Counter()
    for (text, spans), sent in zip(rows, await masked([text for text, _ in rows]), strict=True):
        hidden, at = hidden_places(sent), 0
        for start, end, kind in spans:
            is_hidden = all(n in hidden for n in range(start, end) if text[n].isalnum())
            for group in {kind, "structured" if kind in STRUCTURED else kind}:
                totals[group] += 1
                hits[group] += is_hidden
            if show_misses and kind in STRUCTURED and not is_hidden:
                print(f"    missed {text[start:end]!r} in {sent.request.prompt!r}")
        labelled = {n for start, end, _ in spans for n in range(start, end)}
        for word in text.split():
            places = set(range(at := text.index(word, at), at := at + len(word)))
            totals["other words"] += not places & labelled
            hits["other words"] += bool(places & hidden) and not places & labelled
    for kind in (*STRUCTURED, "structured", "PASSWORD", "PERSON", "other words"):
        if total := totals[kind]:
            print(f"  {kind:18} {hits[kind]:5} of {total:5} hidden  {hits[kind] / total:.1%}")


def labelled(data):
    def lines(pattern):
        return next(data.glob(pattern)).read_text("latin-1").splitlines()

    sms = [line.split("\t", 1) for line in lines("sms-spam/SMS*")]
    yield "SMS", "Is this text message spam?", sms
    sst = [(("negative", "positive")[int(line[0])], line[2:]) for line in lines("sst2/*dev*")]
    yield "SST-2", "What is the sentiment of this film review?", sst
    names = {"ABBR": "abbreviation", "DESC": "description", "ENTY": "entity", "HUM": "person"}
    names |= {"LOC": "location", "NUM": "number"}
    trec = [(names[line.split(":")[0]], line.split(" ", 1)[1]) for line in lines("trec/TREC_10*")]
    yield "TREC", "What kind of answer does this question ask for?", trec


async def accuracy(data, count):
    """The embedded model, taken for a stranger, labels each row that masking changes both ways."""
    Lane.is_private = property(lambda lane: lane.info.name == NAMES)
    with tempfile.TemporaryDirectory() as folder:
        async with frlm.connect(home=Path(folder, "home")) as client:
            for name, question, rows in labelled(data):
                print(name)
                rows, table = random.Random(0).sample(rows, count), Table()
                sent = await masked([text for _, text in rows], table)
                changed = [row for row, each in zip(rows, sent, strict=True) if each.values]
                with (path := Path(folder, f"{name}.csv")).open("w", newline="") as file:
                    csv.writer(file).writerows([("label", "text"), *changed])
                options = {
                    "gold": "label",
                    "column": "text",
                    "labels": sorted({r[0] for r in rows}),
                }
                right = []
                for mask in (False, True):
                    result = await client.ask(question, path, mask=mask, **options)
                    right.append(round(result.answer["accuracy"] * len(changed)))
                print(
                    f"  {len(changed)} of {count} rows change. Of those, {right[0]} are right as "
                    f"they are and {right[1]} masked: {(right[1] - right[0]) / count:+.1%} of all"
                )


async def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("--half", choices=("tuning", "scored"), default="scored")
    parser.add_argument("--labels", type=int, help="compare labels on this many rows of each set")
    given = parser.parse_args()
    if given.labels:
        await accuracy(given.data, given.labels)
        return
    folder, tuning = given.data / "personal-details", given.half == "tuning"
    await recall("presidio-research", list(presidio(folder, tuning)), tuning)
    if not tuning:
        await recall("PII-synthetic_dataset", list(nano(folder)), False)
    await recall("UNER English-EWT", list(ewt(folder, tuning)), tuning)


if __name__ == "__main__":
    trio.run(main)
