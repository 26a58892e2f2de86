"""`frlm worker`."""

from typing import Any

import click

from frlm.cli import options
from frlm.cli.terminal import log_to_stderr, serve_node

_ABOVE_ZERO = click.FloatRange(0, min_open=True)


@click.command(cls=options.Command)
@click.argument("code", required=False, envvar="FRLM_INVITE")
@click.option("--name", help="What `frlm status` calls it.  [default: the machine's name]")
@options.of_a_run("models")
@options.sandbox("e2b")
@click.option(
    "--tool",
    "tools",
    metavar="python|embedding|NAME=FILE.py",
    multiple=True,
    help="Let programs run code, or this file, in a sandbox here; or embed text. Repeatable.",
)
@click.option(
    "--only-idle",
    metavar="[MINUTES]",
    type=_ABOVE_ZERO,
    is_flag=False,
    flag_value=5.0,
    help="Only when nobody has used the keyboard or mouse for this long.  [5 if left out]",
)
@click.option("--only-on-power", is_flag=True, help="Only on mains power.")
@click.option("--hours", metavar="FROM-TO", help="Only in these local hours, such as 22:00-07:00.")
@click.option(
    "--max-load",
    metavar="CORES",
    type=_ABOVE_ZERO,
    help="Only while other programs keep at most this many cores busy.",
)
@click.option(
    "--max-job-tokens",
    metavar="N",
    type=click.IntRange(64),
    help="Only jobs whose prompt and reply fit in this many tokens.",
)
@click.option(
    "--price",
    "asking",
    metavar="UNIT=USD,…",
    help="What you ask. Units: input, output (a million tokens), job, second, megabyte.",
)
@click.option("--keep-awake", is_flag=True, help="Hold off sleep while there is work.")
@click.option(
    "--nip90", is_flag=True, help="Serve other people's NIP-90 requests; CODE is optional."
)
@click.option("--relay", "relays", metavar="URL", multiple=True, help="For --nip90. Repeatable.")
@click.option("--allow", metavar="KEY", multiple=True, help="A customer's npub or hex. Repeatable.")
@click.option("--allow-anyone", is_flag=True, help="Serve any customer, up to --rate.")
@click.option("--rate", metavar="N", type=click.IntRange(1, 6000), help="Requests in a minute.")
def worker(
    code: str | None,
    name: str | None,
    kinds: tuple[str, ...],
    tools: tuple[str, ...],
    only_idle: float | None,
    only_on_power: bool,
    hours: str | None,
    max_load: float | None,
    max_job_tokens: int | None,
    asking: str | None,
    keep_awake: bool,
    nip90: bool,
    relays: tuple[str, ...],
    allow: tuple[str, ...],
    allow_anyone: bool,
    rate: int | None,
    **given: Any,
) -> None:
    """Serve models to the conductor that made CODE, and with --sandbox host its programs.

    With no --model, --tool or --sandbox, it serves the embedded model.

    \b
    Example:
      frlm worker $(frlm invite) --model openai:qwen3@http://127.0.0.1:8000/v1
    """
    from msgspec.structs import replace

    from frlm import settings
    from frlm.cli.progress import Display
    from frlm.home import Home
    from frlm.nodes.worker import Terms, serve_worker
    from frlm_conductor.money.prices import parse_asking_price
    from frlm_protocol.errors import UsageError
    from frlm_protocol.invites import InviteCode
    from frlm_worker.models.specs import EMBEDDED, EMBEDDING
    from frlm_worker.owner.policy import Hours, Policy
    from frlm_worker.owner.tools import ToolSpec

    listing = None
    if nip90:
        from frlm.nodes.provider import Listing

        listing = Listing.parse(relays, allow, allow_anyone, rate)
    elif relays or allow or allow_anyone or rate:
        raise UsageError("--relay, --allow, --allow-anyone and --rate are for --nip90; add that")
    elif code is None:
        raise UsageError("give the CODE that `frlm invite` prints, or --nip90")
    invite, home = None if code is None else InviteCode.decode(code), Home()
    policy = Policy(
        only_idle, only_on_power, None if hours is None else Hours.parse(hours), max_load
    )
    sandboxed = tuple(ToolSpec.parse(tool) for tool in tools if tool != "embedding")
    price = None if asking is None else parse_asking_price(asking)
    terms = Terms(policy, max_job_tokens, sandboxed, keep_awake, listing, kinds, price)
    chosen = settings.resolve(home, given)
    # Serving root turns is a choice to make for this conductor, so no setting makes it.
    chosen = replace(chosen, root=given["root"])
    if not (chosen.model or chosen.root or tools or kinds):
        chosen = replace(chosen, model=(EMBEDDED,))
    if "embedding" in tools:
        chosen = replace(chosen, model=(*chosen.model, EMBEDDING))
    log_to_stderr("frlm")
    with Display() as display:
        serve_node(lambda: serve_worker(home, invite, name, chosen, terms, display.preparing))
