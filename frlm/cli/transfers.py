"""`frlm trace export` and `import`."""

from pathlib import Path
from typing import IO, TYPE_CHECKING

import click

from frlm.cli import completing, options
from frlm.cli.terminal import json_flag, say, show, show_json
from frlm_protocol.errors import UsageError
from frlm_protocol.plurals import plural

if TYPE_CHECKING:
    from frlm_traces.catalog import Entry
    from frlm_traces.store import Store

_FORMATS = {".frlm": "run", ".py": "program", ".json": "perfetto", ".html": "html", ".htm": "html"}
_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command(cls=options.Command)
@click.argument("run", default="last", shell_complete=completing.runs)
@click.option("--out", required=True, type=_FILE, metavar="FILE", help="The file to write.")
@click.option(
    "--format",
    "kind",
    type=click.Choice(list(dict.fromkeys(_FORMATS.values()))),
    help="In place of what FILE's ending says.",
)
@options.of_a_run("overwrite")
@json_flag
def export(run: str, out: Path, kind: str | None, overwrite: bool, as_json: bool) -> None:
    """Write a run as one file.

    A FILE that ends in .py gets the root model's cells as a program, .json a Perfetto trace, and
    .html the viewer. Any other is for `frlm trace import`, and holds all of the run's text.

    \b
    Example:
      frlm trace export last --out run.frlm
    """
    from frlm.cli.stores import open_run
    from frlm.home import Home
    from frlm.outputs.output import write_whole
    from frlm_traces.catalog import Catalog

    kind = kind or _FORMATS.get(out.suffix.lower(), "run")
    with open_run(run) as (store, entry):
        spec = Catalog(store).spec(entry.run)
        inputs = [*spec.manifest.files(), *([spec.program.name] if spec.program else [])]
        with write_whole(out, Home().path, inputs, overwrite=overwrite) as file:
            _write(kind, store, entry, file)
            size_bytes = file.tell()
    if as_json:
        show_json({"run": entry.run, "file": str(out), "format": kind, "bytes": size_bytes})
    else:
        say(f"Wrote run {entry.run} to {out}: {plural(size_bytes, 'byte')}.")


@click.command("import")
@click.argument("file", type=_FILE)
@json_flag
def import_file(file: Path, as_json: bool) -> None:
    """Add an exported run to this machine's store, under its own id.

    \b
    Example:
      frlm trace import run.frlm
    """
    from frlm.home import Home
    from frlm_conductor.scheduling.fleet import OWNER
    from frlm_traces.export.unpacking import import_run
    from frlm_traces.store import Store

    try:
        with file.open("rb") as stream, Store(Home().path) as store:
            entry, is_new = import_run(store, stream, str(file), OWNER)
    except OSError as error:
        raise UsageError(f"cannot import {file}: {error.strerror}; check the path") from None
    if as_json:
        show_json({"run": entry.run, "imported": is_new})
    elif is_new:
        show(f"Imported run {entry.run}. Check it with `frlm trace verify {entry.run}`.")
    else:
        show(f"Run {entry.run} is already here, and stays as it is.")


def _write(kind: str, store: "Store", entry: "Entry", file: IO[bytes]) -> None:
    from frlm.home import Home
    from frlm_traces.export.packing import pack
    from frlm_traces.export.perfetto import write_perfetto
    from frlm_traces.export.program import as_program

    if kind == "run":
        pack(store, entry, Home().key(), file)
    elif kind == "program":
        file.write(as_program(store, entry).encode())
    elif kind == "perfetto":
        write_perfetto(store, entry, file)
    else:
        from frlm_traces.viewer.standalone import page

        file.write(page(store, entry.run).encode())


COMMANDS = (export, import_file)
