"""`frlm inspect`: what a run would read from these paths, and what it would leave out."""

from typing import Any

import click

from frlm.cli import completing, options
from frlm.cli.terminal import json_flag, show, show_json, table
from frlm.printable import one_line
from frlm_protocol.plurals import plural

_MAX_LISTED_SKIPS = 5  # for each reason, but that credential files are all named


@click.command(cls=options.Command)
@click.argument("paths", nargs=-1, required=True, shell_complete=completing.paths)
@options.of_a_run("reading")
@json_flag
def inspect(paths: tuple[str, ...], as_json: bool, **given: Any) -> int:
    """List what would be read, its size in tokens, and what is skipped and why.

    It calls no model and stores nothing. The exit status is 3 if something cannot be read.

    \b
    Example:
      frlm inspect contracts/ --exclude 'drafts/'
    """
    from frlm_conductor.contexts.folders import SECRET
    from frlm_conductor.contexts.inventory import take_inventory

    found = take_inventory(paths, **given)
    if as_json:
        show_json(found)
        return 3 if found.gaps else 0
    rows = []
    for file in found.files:
        shape = plural(file.pages, "page") if file.pages else ""
        if file.scans:
            shape = f"{shape}, {file.scans:,} to read by OCR" if shape else "to read by OCR"
        if file.rows is not None:
            shape = f"{plural(file.rows, 'row')}: {', '.join(file.columns or ())}"
        rows.append((f"{file.tokens:,}", file.name, shape))
    if rows:
        show(table(("TOKENS", "FILE", ""), rows) + "\n")
    skipped: dict[str, list[str]] = {}
    for skip in found.skipped:
        skipped.setdefault(skip.why, []).append(one_line(skip.what, 200))
    for why, names in skipped.items():
        shown = names if why == SECRET else names[:_MAX_LISTED_SKIPS]
        more = len(names) - len(shown)
        listed = ", ".join(shown) + f" and {more:,} more" * (more > 0)
        show(f"Skipped, {why}: {listed}")
    for file in found.files:
        if file.blanked:
            show(f"Blanked in {one_line(file.name, 200)}: {plural(file.blanked, 'secret')}")
    if in_place := sum(file.blanked is None for file in found.files):
        show(f"Any secret in {plural(in_place, 'large file')} is blanked when it is read.")
    for gap in found.gaps:
        show(f"Gap in {one_line(gap.what, 200)}: {gap.why}")
    show(f"{plural(len(found.files), 'file')}, about {plural(found.tokens, 'token')}.")
    return 3 if found.gaps else 0
