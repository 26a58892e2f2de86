"""Takes a caller's tables in as text, and fetches the rows that a run emitted."""

from collections.abc import Mapping, Sequence
from os import PathLike as OsPath

import trio

from frlm.client.inputs import PathLike
from frlm.client.keywords import Options
from frlm.client.orders import exchange, open_line
from frlm.frames import Frame, Tabular
from frlm.nodes.access import Access
from frlm_protocol import control

Input = PathLike | Tabular


async def take_frames(
    inputs: Sequence[Input], options: Options
) -> tuple[list[PathLike], list[Frame]]:
    """The paths, and the tables, whose text is added to `options["text"]`."""
    paths = [each for each in inputs if isinstance(each, str | OsPath)]
    tables = [each for each in inputs if not isinstance(each, str | OsPath)]
    given = options.get("text")
    if not tables or not isinstance(given, str | Mapping | None):  # which is refused later
        return paths, []
    texts = {"text": given} if isinstance(given, str) else dict(given or {})
    flagged = [*filter(None, (options.get("column"), options.get("gold")))]

    def convert() -> list[Frame]:
        frames, number = [*map(Frame, tables)], 1
        for frame in frames:
            extension, text = frame.as_file(flagged)
            while (name := f"table{number}.{extension}") in texts:
                number += 1
            texts[name], number = text, number + 1
        return frames

    frames = await trio.to_thread.run_sync(convert, abandon_on_cancel=True)
    options["text"] = texts
    return paths, frames


async def fetch_rows(access: Access, run: str) -> list[bytes]:
    lines, after = list[bytes](), 0
    async with open_line(access) as line:
        while True:
            page = await exchange(line, control.GetRows(run, after), control.Rows)
            if page.after == after:
                return lines
            lines[page.first :], after = page.lines, page.after
