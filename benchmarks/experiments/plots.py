"""The figures: latency, budget over time, and accuracy."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from benchmarks.experiments.report import calls_s, label, scores, title
from benchmarks.experiments.scoring import interval
from benchmarks.experiments.traces import STAGES

STAGE_COLOURS = ("#bbbbbb", "#555555", "#009e73", "#f0e442", "#0072b2", "#d55e00", "#cc79a7")


def _style(setup: dict, setups: list[dict]) -> dict:
    number = [each["name"] for each in setups].index(setup["name"])
    return {"label": title(setup), "color": f"C{number}", "ls": "--" if setup["churn"] else "-"}


def _latency(figure: Figure, setups: list[dict]) -> None:
    stages, calls = figure.subplots(1, 2)
    names, left = [title(setup) for setup in setups], [0.0] * len(setups)
    for stage, colour in zip(STAGES, STAGE_COLOURS, strict=True):
        widths = [sum(r["stages_s"][stage] for r in s["runs"]) / len(s["runs"]) for s in setups]
        if any(widths):
            stages.barh(names, widths, left=left, color=colour, label=stage)
            left = [a + b for a, b in zip(left, widths, strict=True)]
    stages.invert_yaxis()
    stages.set(xlabel="Seconds in the mean task, by stage", xlim=(0, 1.03 * max(left)))
    stages.legend(loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=3, frameon=False)
    for setup in filter(calls_s, setups):
        calls.ecdf(calls_s(setup), **_style(setup, setups))
    calls.set(xlabel="Seconds for a sub-query, with its wait", ylabel="Share answered by then")
    if calls.lines:
        calls.set_xscale("log")
        calls.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        calls.xaxis.set_major_formatter("{x:g}")
        calls.xaxis.set_minor_formatter(NullFormatter())
        calls.legend(loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=2, frameon=False)


def _budget(figure: Figure, setups: list[dict]) -> None:
    spent, held = figure.subplots(1, 2, sharex=True)
    for setup in setups:
        points, before_s, before = [(0, 0, 0)], 0, 0
        for run in setup["runs"]:
            points += [(before_s + at, before + paid, open_) for at, paid, open_ in run["budget"]]
            before_s, before = before_s + run["wall_s"], before + run["usage"]["cost"]
        times_s, settled, reserved = zip(*points, (before_s, before, 0), strict=True)
        spent.step(times_s, settled, where="post", **_style(setup, setups))
        held.step(times_s, reserved, where="post", lw=0.8, **_style(setup, setups))
    spent.set(xlabel="Seconds, one task after another", ylabel="Dollars settled")
    held.set(xlabel="Seconds, one task after another", ylabel="Dollars reserved")
    figure.legend(handles=spent.lines, loc="outside lower center", ncols=4, frameon=False)


def _accuracy(figure: Figure, setups: list[dict]) -> None:
    families = scores(setups[0])
    panels = figure.subplots(1, len(families), sharey=True, squeeze=False)[0]
    for panel, (family, first) in zip(panels, families.items(), strict=True):
        for y, setup in enumerate(setups):
            if values := scores(setup).get(family):
                mean, low, high = (100 * each for each in interval(values))
                panel.plot([low, high], [y, y], **_style(setup, setups))
                panel.plot(mean, y, "o", **_style(setup, setups))
        panel.set(title=f"{family}, n = {len(first):,}", xlim=(-5, 105))
    panels[0].set_yticks(range(len(setups)), map(title, setups))
    panels[0].invert_yaxis()
    figure.supxlabel("Accuracy in percent, with its 95% interval", fontsize="medium")


def draw(results: dict, folder: Path, stem: str) -> list[tuple[str, str]]:
    """Gives each image's description, and its path within the folder."""
    plots = {"latency": _latency, "budget": _budget}
    plots |= {"accuracy": _accuracy} if results["scripted"] is None else {}
    (folder / stem).parent.mkdir(exist_ok=True)
    for name, plot in plots.items():
        figure = Figure((11, 4.4), layout="constrained")
        figure.suptitle(label(results), parse_math=False)
        plot(figure, results["setups"])
        figure.savefig(folder / f"{stem}-{name}.png", dpi=90)
    return [(f"{name.capitalize()} in each set-up", f"{stem}-{name}.png") for name in plots]
