"""Sets scripted cheats among honest workers, in one process, and measures what gets through.

    python -m benchmarks.cheats [cheats] [redundant] [liar] [settled] [--plot FILE]

The conductor, agents, signatures and sandbox are real; the links are in memory and the models
scripted. Audits are drawn by the system's random source, so the figures vary from run to run.
"""

import argparse
import statistics
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

import trio

from frlm_protocol.calls import Reply, Request, Usage
from tests.support.league import League, batch, honest, liar, open_league, truth, truths

CALLS = 2000
MANY_CALLS = 10_000
WARM_UP_CALLS = 20_000
TRUSTED_AFTER_JOBS = 250
WINDOW_JOBS = 100
REPEATS = 10

Script = Callable[[Request], str | Reply]


def at_random() -> Script:
    random = Random(0)
    return lambda request: str(random.getrandbits(32))


def replaying() -> Script:
    """Answers its first job, and gives that answer to every later one."""
    first: dict[str, str] = {}
    return lambda request: first.setdefault("answer", honest(request))


def turncoat() -> Script:
    jobs = iter(range(TRUSTED_AFTER_JOBS))
    return lambda request: liar(request) if next(jobs, None) is None else honest(request)


def cheats() -> dict[str, tuple[Script, int]]:
    """Each cheat's script, and how many keys it joins with."""
    return {
        "random answers": (at_random(), 1),
        "one constant answer": (liar, 1),
        "a truncated prompt": (lambda request: truth(request.prompt[:-1]), 1),
        "inflated token counts": (lambda request: Reply(honest(request), Usage(10**6, 10**6)), 1),
        "a replayed result": (replaying(), 1),
        "honest until trusted": (turncoat(), 1),
        "three keys, one invite": (liar, 3),
    }


@dataclass
class History:
    """An entry for each job that any worker took, in order."""

    to_cheat: list[bool] = field(default_factory=list)
    cheat_scores: list[float] = field(default_factory=list)
    honest_scores: list[float] = field(default_factory=list)


@asynccontextmanager
async def fresh_league() -> AsyncIterator[League]:
    with tempfile.TemporaryDirectory() as folder:
        async with open_league(Path(folder)) as league:
            yield league


async def seat(league: League, cheat: Script, keys: int = 1, slots: int = 4) -> History:
    """Three honest operators and the cheat, all of them new and untrusted."""
    history, secret = History(), league.invite(uses=keys)

    def watched(script: Script) -> Script:
        def answer(request: Request) -> str | Reply:
            scores = {each.name: each.reputation.score for each in league.fleet.workers.values()}
            history.to_cheat.append(script is cheat)
            history.cheat_scores.append(scores["cheat 0"])
            history.honest_scores.append(statistics.fmean(scores[name] for name in "abc"))
            return script(request)

        return answer

    await league.workers(*[watched(honest)] * 3, slots=slots)
    for key in range(keys):
        access = league.access(secret)
        await league.worker(f"cheat {key}", watched(cheat), access=access, slots=slots)
    return history


def errors(answers: list[str | None]) -> str:
    pairs = zip(answers, truths(len(answers)), strict=True)
    counts = Counter("missing" if got is None else got == right for got, right in pairs)
    return f"{counts[False]} wrong, {counts['missing']} missing"


async def quarantined(league: League) -> list[str]:
    return [name for name, each in (await league.status()).items() if each.state == "quarantined"]


async def each_cheat(plot: Path | None) -> None:
    histories = {}
    for name, (script, keys) in cheats().items():
        async with fresh_league() as league:
            history = histories[name] = await seat(league, script, keys)
            result = await league.run(batch(CALLS))
            tokens = (result.usage.input_tokens + result.usage.output_tokens) / result.usage.calls
            print(
                f"{name}: took {sum(history.to_cheat)} jobs; {errors(result.answer)}; "
                f"{result.status}; {tokens:.1f} tokens a call; "
                f"quarantined: {await quarantined(league)}"
            )
    if plot:
        draw(histories, plot)


async def redundant() -> None:
    """The second liar lies too seldom to be quarantined, so it is there to the end."""
    random = Random(0)
    liars = {"always": liar, "1 time in 10": lambda r: (honest, liar)[random.random() < 0.1](r)}
    for name, script in liars.items():
        async with fresh_league() as league:
            history = await seat(league, script)
            result = await league.run(batch(MANY_CALLS), agree="2/3")
            print(
                f"redundant 2/3, lying {name}: {errors(result.answer)} in {MANY_CALLS:,}, at "
                f"{result.usage.calls / MANY_CALLS:.3f} calls each; the liar took "
                f"{sum(history.to_cheat):,} jobs; quarantined: {await quarantined(league)}"
            )


async def constant_liar() -> None:
    for slots in (1, 4, 8, 16, 64):
        jobs, caught = [], 0
        for _ in range(REPEATS):
            async with fresh_league() as league:
                history = await seat(league, liar, slots=slots)
                await league.run(batch(400))
                jobs.append(sum(history.to_cheat))
                caught += await quarantined(league) == ["cheat 0"]
        print(
            f"constant liar, {slots} slots: quarantined in {caught} of {REPEATS} runs, after "
            f"{statistics.median(jobs):g} jobs (median), {max(jobs)} at most"
        )


async def settled() -> None:
    async with fresh_league() as league:
        await league.workers(*[honest] * 4, slots=4)
        for name, size in (("new", WARM_UP_CALLS), ("settled", MANY_CALLS)):
            result = await league.run(batch(size, name))
            print(f"audits of a {name} swarm: {result.usage.calls / size - 1:.1%} of {size:,}")


def draw(histories: dict[str, History], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4.6), dpi=80, layout="constrained")
    *panels, spare = figure.subplots(2, 4, sharey=True).flat
    for panel, (name, history) in zip(panels, histories.items(), strict=True):
        taken = history.to_cheat
        ends = range(1, len(taken) + 1)
        share = [statistics.fmean(taken[max(0, end - WINDOW_JOBS) : end]) for end in ends]
        panel.plot(ends, history.honest_scores, label="honest operators' reputation")
        panel.plot(ends, history.cheat_scores, label="the cheat's reputation")
        panel.plot(ends, share, ":", label=f"its share of the last {WINDOW_JOBS} jobs")
        last_job = max(end for end in ends if taken[end - 1])
        panel.set(title=name, xlim=(0, min(len(taken), last_job * 1.2 + 1.5 * WINDOW_JOBS)))
    spare.axis("off")
    spare.legend(*panels[0].get_legend_handles_labels(), loc="center", frameon=False)
    figure.supxlabel("jobs taken by all workers")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--plot", type=Path, help="where to write the plots, as PNG or SVG")
    arguments = parser.parse_args()
    parts = {
        "cheats": lambda: each_cheat(arguments.plot),
        "redundant": redundant,
        "liar": constant_liar,
        "settled": settled,
    }
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}; choose from {', '.join(parts)}")
    for name in arguments.parts or parts:
        trio.run(parts[name])


if __name__ == "__main__":
    main()
