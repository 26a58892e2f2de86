"""`--estimate`, for a person."""

from typing import TYPE_CHECKING, Any

import click

from frlm.cli.terminal import say, show, show_json, until_signalled
from frlm.printable import one_line

if TYPE_CHECKING:
    from frlm_protocol.runs import Estimate


def show_estimate(
    query: str,
    paths: tuple[str, ...],
    given: dict[str, Any],
    *,
    as_json: bool,
    no_sandbox: bool,
    detach: bool,
) -> int:
    if detach:
        raise click.UsageError("--estimate starts no run, so leave out --detach")

    from frlm.cli.progress import Display
    from frlm.client.connecting import connect

    async def main() -> "Estimate":
        async with connect(no_sandbox=no_sandbox) as client:
            return await client.estimate(query, *paths, on_event=display, **given)

    with Display() as display:
        estimate = until_signalled(main)
    if estimate is None:
        raise click.Abort
    if as_json:
        show_json(estimate)
        return 0
    cached = f", and {estimate.cached:,} from the cache" if estimate.cached else ""
    show(f"Calls   {estimate.calls:,}{cached}")
    show(f"Tokens  {estimate.input_tokens:,} read, {estimate.output_tokens:,} written")
    show(f"Cost    {_cost(estimate.cost)}")
    show(f"Time    about {_duration(estimate.seconds)}")
    if estimate.seen_by:
        names = ", ".join(one_line(reader.worker, 200) for reader in estimate.seen_by)
        say(f"Text was sent to: {names}. None of it was kept.")
    for note in (*estimate.notes, "No model was called."):
        say(note)
    return 0


def _cost(usd: float | None) -> str:
    if usd is None:
        return "unknown"
    return "under $0.01" if 0 < usd < 0.01 else f"${usd:,.2f}"


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"
