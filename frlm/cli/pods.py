"""`frlm pods`."""

from pathlib import Path

import click

from frlm.cli.terminal import say


@click.group()
def pods() -> None:
    """Set up this machine for `--sandbox firecracker`.

    \b
    Example:
      frlm pods build
    """


@pods.command()
@click.option(
    "--kernel",
    envvar="FRLM_KERNEL",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A vmlinuz, or a vmlinux with its drivers built in.  [default: the newest in /boot]",
)
@click.option(
    "--package",
    "packages",
    metavar="NAME",
    multiple=True,
    help="Another installed package for programs to import. Repeatable.",
)
def build(kernel: Path | None, packages: tuple[str, ...]) -> None:
    """Build the guest image from this machine's Python, with numpy, pandas, scipy and the rest.

    \b
    Example:
      frlm pods build && frlm doctor
    """
    from frlm.home import Home
    from frlm_protocol.errors import StorageError
    from frlm_worker.pods import image
    from frlm_worker.pods.kernel import Kernel

    home, chosen = Home(), Kernel.find(kernel)
    say(f"Building the guest image, with {chosen.path}")
    try:
        image.build(home.pods, chosen, packages)
    except OSError as error:
        raise StorageError(f"cannot build the guest image in {home.pods}: {error}") from error
    say(f"It is in {home.pods}. `frlm doctor` boots it.")
