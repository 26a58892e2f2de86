"""`frlm cluster`."""

import importlib.util
import time
from typing import TYPE_CHECKING, Any

import click

from frlm.cli.terminal import log_to_stderr, say, until_signalled
from frlm_protocol.errors import UsageError
from frlm_protocol.extras import missing_extra

if TYPE_CHECKING:
    from frlm.home import Home, Listening

_STARTING_WAIT_S = 5
_SHARE = click.FloatRange(0, 1024)


@click.group()
def cluster() -> None:
    """Run workers and validators on a cluster, for this machine's conductor.

    \b
    Example:
      frlm cluster ray --workers 2:50 --model ollama:qwen3
    """


@cluster.command()
@click.option("--workers", metavar="MIN:MAX", required=True, help="How many. N alone is fixed.")
@click.option("--validators", metavar="MIN:MAX", default="0", help="Likewise.  [default: 0]")
@click.option(
    "--model", metavar="SPEC", multiple=True, required=True, help="What each serves. Repeatable."
)
@click.option("--slots", metavar="N", help="Calls that each model takes at once, in each actor.")
@click.option("--window", metavar="TOKENS", help="Its window, where the server does not report it.")
@click.option("--cpus", metavar="N", type=_SHARE, default=1, help="For each actor.  [default: 1]")
@click.option("--gpus", metavar="N", type=_SHARE, default=0, help="For each actor.  [default: 0]")
@click.option("--trusted", is_flag=True, help="Skip their audits, and allow --trusted-only runs.")
@click.option(
    "--idle",
    metavar="SECONDS",
    type=click.FloatRange(0, 10**6),
    default=60,
    help="Give up an actor that has not been needed for this long.  [default: 60]",
)
@click.option(
    "--address",
    envvar="RAY_ADDRESS",
    default="auto",
    metavar="ADDRESS",
    help="Ray's: HOST:PORT on one of its nodes, or ray://HOST:PORT from outside.  [default: auto]",
)
@click.option(
    "--conductor",
    "addresses",
    metavar="HOST:PORT",
    multiple=True,
    help="Where actors dial, if not where the conductor listens.",
)
def ray(
    workers: str,
    validators: str,
    cpus: float,
    gpus: float,
    trusted: bool,
    idle: float,
    address: str,
    addresses: tuple[str, ...],
    **given: Any,
) -> None:
    """Run them as actors on an existing Ray cluster, as many as the queue needs, until Ctrl-C.

    \b
    Example:
      frlm cluster ray --workers 2:50 --model ollama:qwen3 --gpus 1 --validators 2
    """
    from msgspec.structs import replace

    from frlm import settings
    from frlm.cluster.scaling import Bounds
    from frlm.home import Home, split_address
    from frlm_protocol.invites import Role
    from frlm_worker.models.specs import parse_spec

    bounds: dict[Role, Bounds] = {
        "worker": Bounds.parse(workers, "--workers"),
        "validator": Bounds.parse(validators, "--validators"),
    }
    if not any(each.most for each in bounds.values()):
        raise click.UsageError("--workers and --validators are both 0.")
    for flag, share in (("--cpus", cpus), ("--gpus", gpus)):
        if not (share <= 1 or float(share).is_integer()):
            raise click.UsageError(f"{flag} is a fraction of 1 or a whole number, not {share:g}.")
    if address in ("local", ""):
        raise click.UsageError("--address names an existing cluster; start one with `ray start`.")
    for each in addresses:
        split_address(each, "--conductor")
    home = Home()
    options = replace(settings.resolve(home, given), root=None)
    for spec in options.model:
        parse_spec(spec)
    if importlib.util.find_spec("ray") is None:
        raise UsageError(missing_extra("ray", "`frlm cluster ray`"))
    listening = _running_conductor(home)
    if not addresses and listening.is_loopback:
        say("The conductor listens on loopback, so actors on other machines cannot join it.")
    addresses = addresses or listening.addresses

    from frlm.cluster.driver import Plan, attached_to_ray, serve_cluster

    plan = Plan(bounds, options, {"num_cpus": cpus, "num_gpus": gpus}, addresses, trusted, idle)
    log_to_stderr("frlm.cluster")
    with attached_to_ray(address):
        until_signalled(lambda: serve_cluster(home, plan))


def _running_conductor(home: "Home") -> "Listening":
    """Waits a little, for one that was started at the same moment."""
    deadline = time.monotonic() + _STARTING_WAIT_S
    while not (home.has_conductor() and (listening := home.listening())):
        if time.monotonic() > deadline:
            raise UsageError(f"no conductor is running in {home.path}; start `frlm conductor`")
        time.sleep(0.05)
    return listening
