"""The command line of a benchmark that is made of named cases."""

import argparse
import tempfile
from collections.abc import Callable, Mapping

from tests.support.cli import Machine


def run_cases(cases: Mapping[str, Callable[[Machine], str]], description: str) -> None:
    """Gives each chosen case a fresh machine, and prints what it reports."""
    parser = argparse.ArgumentParser(description=description.partition("\n")[0])
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(cases)}; all, unless named")
    names = parser.parse_args().cases or list(cases)
    if unknown := [name for name in names if name not in cases]:
        parser.error(f"there is no case {unknown[0]!r}")
    for name in names:
        with tempfile.TemporaryDirectory() as folder, Machine(folder) as machine:
            print(f"{name}: {cases[name](machine)}", flush=True)
