"""The command line of a benchmark that is made of named cases."""

import argparse
import tempfile
from collections.abc import Callable, Mapping

from tests.support.cli import Machine


def run_cases(cases: Mapping[str, Callable[..., str]], description: str, **options: dict) -> None:
    """Gives each chosen case a fresh machine, and prints what it reports.

    Each of `options` is a flag's settings for argparse. If it is given, the cases get it by name.
    """
    parser = argparse.ArgumentParser(description=description.partition("\n")[0])
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(cases)}; all, unless named")
    for name, settings in options.items():
        parser.add_argument(f"--{name.replace('_', '-')}", default=argparse.SUPPRESS, **settings)
    given = vars(parser.parse_args())
    names = given.pop("cases") or list(cases)
    if unknown := [name for name in names if name not in cases]:
        parser.error(f"there is no case {unknown[0]!r}")
    for name in names:
        with tempfile.TemporaryDirectory() as folder, Machine(folder) as machine:
            print(f"{name}: {cases[name](machine, **given)}", flush=True)
