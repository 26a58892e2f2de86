"""Results as Markdown, with links to their plots.

`python -m benchmarks.experiments.report FOLDER` writes them again from its results.json.
"""

import json
import re
import sys
import textwrap
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from benchmarks.experiments.scoring import interval, percentile

PAPER = {"GPT-5 alone": (44.0, 0.1), "RLM, GPT-5": (56.5, 58.0), "RLM, Qwen3-8B": (24.0, 4.3)}
PAPER_FAMILIES = ("OOLONG", "OOLONG-Pairs")


def title(setup: dict) -> str:
    return setup["name"] + " with churn" * setup["churn"]


def label(results: dict) -> str:
    if results["scripted"] is not None:
        return f"A scripted server, {results['scripted'] * 1000:g} ms a call"
    return results["model"] + (f" under {results['root']}" if results["root"] else "")


def calls_s(setup: dict) -> list[float]:
    return [each for run in setup["runs"] for each in run["calls_s"]]


def walls_s(setup: dict) -> list[float]:
    return [run["wall_s"] for run in setup["runs"]]


def scores(setup: dict) -> dict[str, list[float]]:
    """By family, and then for single rows where a fixed program labelled them."""
    found = {}
    for run in setup["runs"]:
        found.setdefault(run["family"], []).append(run["score"])
    rows = [right for run in setup["runs"] for right in run["rows_right"]]
    return found | ({"Row labels": rows} if rows else {})


def _table(rows: Iterable[dict[str, object]]) -> str:
    rows = list(rows)
    heads = list(dict.fromkeys(head for row in rows for head in row))
    lines = [heads, *([row.get(head, "") for head in heads] for row in rows)]
    head, *body = (f"| {' | '.join(map(str, line))} |" for line in lines)
    return "\n".join([head, "|---" * len(heads) + "|", *body])


def _prose(text: str) -> str:
    return textwrap.fill(text, 104, break_on_hyphens=False, break_long_words=False)


def _spread(values_s: list[float]) -> str:
    return " / ".join(f"{percentile(values_s, p):.2f}" for p in (0.5, 0.95)) if values_s else "None"


def _of(pairs: Iterable[tuple[int, int]]) -> str:
    some, whole = map(sum, zip(*pairs, strict=True))
    return f"{some:,} of {whole:,}" if whole else "None"


def _accuracy(values: list[float]) -> str:
    return "{:.0f} ({:.0f} to {:.0f})".format(*(100 * each for each in interval(values)))


def _speed(setup: dict) -> dict[str, object]:
    runs, cost = setup["runs"], sum(run["usage"]["cost"] for run in setup["runs"])
    row = {
        "Set-up": title(setup),
        "Task p50 / p95, s": _spread(walls_s(setup)),
        "Sub-query p50 / p95, s": _spread(calls_s(setup)),
        "All tasks, s": f"{sum(walls_s(setup)):.1f}",
        "Model calls": f"{sum(run['usage']['calls'] for run in runs):,}",
        "Cost": f"${cost:.5f}",
    }
    if "score" in runs[0]:
        solved = sum(run["score"] == 1 for run in runs)
        row["Solved"] = f"{solved} of {len(runs)}"
        row["For each solved"] = f"${cost / solved:.5f}" if solved else "None solved"
    return row


def _divergence(setup: dict) -> dict[str, object]:
    runs = setup["runs"]
    return {
        "Set-up": title(setup),
        "Final answers that differ": _of((run["final_differs"], 1) for run in runs),
        "Sub-queries that differ": _of(run["calls_differ"] for run in runs),
        "Checks in dispute": _of(run["disputed"] for run in runs),
        "Unanswered": _of((run["unanswered"], len(run["calls_s"])) for run in runs),
    }


def _churn(setup: dict, calm: dict) -> dict[str, object]:
    runs, rejoins_s = setup["runs"], setup["rejoins_s"]
    return {
        "Set-up": setup["name"],
        "Kills": len(rejoins_s),
        "Rejoining p50 / p95, s": _spread(rejoins_s),
        "Attempts lost": _of((run["lost"], run["attempts"]) for run in runs),
        "Tasks complete": _of((run["status"] == "complete", 1) for run in runs),
        "Time, against no churn": f"{sum(walls_s(setup)) / sum(walls_s(calm)):.2f} times",
    }


def _opening(results: dict, counts: Counter[str]) -> str:
    parts = [
        f"On {results['machine']}, in {results['took_s'] / 60:.1f} minutes.",
        f"Programs: {'written by ' + results['root'] if results['root'] else 'fixed'}.",
        f"Tasks: {', '.join(f'{n} {family}' for family, n in counts.items())}.",
        results["rows"] and f"Each OOLONG context is cut to {results['rows']:,} rows.",
        "Repository" in counts and f"The repository is {results['repository']}.",
        results["slots"] and f"A node has {results['slots']} slots.",
        results["premium"] and f"The premium lane's model is `{results['premium']}`.",
        "Dollars for a million tokens:",
        *(f"`{price}`;" for price in results["prices"]),
        "any other model at its list price.",
        results["scripted"] is not None and "Scripted answers mean nothing, so none is scored.",
    ]
    return _prose(" ".join(filter(None, parts)))


def _beside_the_paper(results: dict, counts: Counter[str]) -> list[str]:
    first = results["setups"][0]
    ours = {name: _accuracy(each) for name, each in scores(first).items() if name in PAPER_FAMILIES}
    rows = [{"System": k, **dict(zip(PAPER_FAMILIES, v, strict=True))} for k, v in PAPER.items()]
    if not results["rows"]:  # a few rows are so much easier that the score would mislead here
        rows.append({"System": f"frlm, {first['name']}: {label(results)}", **ours})
    reasons = [
        results["rows"] and f"its contexts are cut to {results['rows']:,} rows",
        not results["root"] and "fixed programs did the tasks, where the paper's model writes them",
    ]
    verdict = "It is a rough comparison."
    if any(reasons):
        verdict = f"**This run is not comparable:** {'; '.join(filter(None, reasons))}."
    return [
        _table(rows),
        _prose(
            'The GPT-5 and Qwen3 figures are from Table 1 of Zhang, Kraska and Khattab, "Recursive '
            f'Language Models", arXiv 2512.24601. {verdict} It has {counts["OOLONG"]} of the '
            f"paper's 50 OOLONG tasks, and {counts['OOLONG-Pairs']} of its 20 queries for pairs, "
            "which are reworded and asked of other rows."
        ),
    ]


def tables(results: dict) -> list[str]:
    setups = results["setups"]
    counts = Counter(run["family"] for run in setups[0]["runs"])
    blocks = [f"### {label(results)}", _opening(results, counts), _table(map(_speed, setups))]
    if results["scripted"] is None:
        blocks.append("Accuracy in percent, with its 95% interval:")
        accuracies = ({k: _accuracy(v) for k, v in scores(setup).items()} for setup in setups)
        blocks.append(
            _table({"Set-up": title(s), **a} for s, a in zip(setups, accuracies, strict=True))
        )
        if blind := [f"{100 * v:.0f} on {k}" for k, v in results.get("blind", {}).items()]:
            said = "Giving every row the same label, without reading it, scores up to {}."
            blocks.append(_prose(said.format(" and ".join(blind))))
        if counts.keys() & PAPER_FAMILIES:
            blocks += _beside_the_paper(results, counts)
    blocks += [f"Divergence from {setups[0]['name']}:", _table(map(_divergence, setups))]
    calm = {setup["name"]: setup for setup in setups if not setup["churn"]}
    if churned := [_churn(setup, calm[setup["name"]]) for setup in setups if setup["churn"]]:
        blocks.append(
            f"Churn, with a worker killed {results['churn_every']:g} s after each rejoin:"
        )
        blocks.append(_table(churned))
    return blocks


def write(results: dict, folder: Path) -> str:
    """Writes report.md and images/, which can be copied under docs/ as they are."""
    from benchmarks.experiments.plots import draw

    name = re.sub(r"[^a-z0-9]+", "-", results["model"].rpartition("/")[2].lower())
    images = draw(results, folder, f"images/experiments-{name}")
    text = "\n\n".join([*tables(results), *(f"![{alt}]({path})" for alt, path in images)]) + "\n"
    (folder / "report.md").write_text(text, encoding="utf-8")
    return text


if __name__ == "__main__":
    if len(sys.argv) != 2 or not (saved := Path(sys.argv[1], "results.json")).is_file():
        sys.exit(__doc__)
    print(write(json.loads(saved.read_text(encoding="utf-8")), saved.parent))
