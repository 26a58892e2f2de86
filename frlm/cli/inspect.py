"""`frlm inspect`: what a run would read from these paths, and what it would leave out."""

from typing import TYPE_CHECKING, Any

import click

from frlm.cli import completing, options
from frlm.cli.terminal import json_flag, show, show_json, table
from frlm.printable import one_line
from frlm_protocol.plurals import first_few, plural

if TYPE_CHECKING:
    from frlm_conductor.contexts.inventory import Inventory

_MAX_LISTED_SKIPS = 5  # for each reason, but that credential files are all named
_SHOWN_BYTES = 32 * 2**10  # of each file, with --mask


@click.command(cls=options.Command)
@click.argument("paths", nargs=-1, required=True, shell_complete=completing.paths)
@options.of_a_run("reading", "mask", "mask_terms")
@json_flag
def inspect(paths: tuple[str, ...], as_json: bool, **given: Any) -> int:
    """List what would be read, its size in tokens, and what is skipped and why.

    It sends and stores nothing. The exit status is 3 if something cannot be read.
    With --mask, it shows the start of each file as an untrusted worker would get it.

    \b
    Example:
      frlm inspect contracts/ --exclude 'drafts/'
    """
    from frlm import settings
    from frlm.home import Home
    from frlm.result import what_was_masked
    from frlm_conductor.contexts.folders import SECRET
    from frlm_conductor.contexts.inventory import take_inventory
    from frlm_protocol.options import Options

    chosen = settings.override(Options(), {n: given.pop(n) for n in ("mask", "mask_terms")})
    found = take_inventory(paths, **given, text_bytes=_SHOWN_BYTES * chosen.masks)
    if chosen.masks:
        _mask(found, settings.resolve(Home(), {"mask_terms": chosen.mask_terms}).mask_terms)
    if as_json:
        show_json(found)
        return 3 if found.gaps else 0
    for file in found.files:
        if file.text is not None:
            part = f", its first {_SHOWN_BYTES // 2**10} KiB" * (file.size_bytes > _SHOWN_BYTES)
            show(f"==> {one_line(file.name, 200)}{part} <==\n{file.text.rstrip()}\n")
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
        most = len(names) if why == SECRET else _MAX_LISTED_SKIPS
        show(f"Skipped, {why}: {first_few(names, most)}")
    for file in found.files:
        if file.blanked:
            show(f"Blanked in {one_line(file.name, 200)}: {plural(file.blanked, 'secret')}")
    if in_place := sum(file.blanked is None for file in found.files):
        show(f"Any secret in {plural(in_place, 'large file')} is blanked when it is read.")
    for gap in found.gaps:
        show(f"Gap in {one_line(gap.what, 200)}: {gap.why}")
    if found.masked is not None:
        show(what_was_masked(found.masked))
    show(f"{plural(len(found.files), 'file')}, about {plural(found.tokens, 'token')}.")
    return 3 if found.gaps else 0


def _mask(found: "Inventory", terms: tuple[str, ...]) -> None:
    import trio

    from frlm.cli.mask_preview import preview
    from frlm.cli.progress import Display

    texts = {file.name: file.text for file in found.files if file.text is not None}
    with Display() as display:
        masked, found.masked = trio.run(preview, texts, terms, display.preparing)
    for file in found.files:
        file.text = masked.get(file.name)
