"""What a reader gives back."""

from typing import NamedTuple

from frlm_protocol.contexts import Gap, Skip, Table


class Unreadable(Exception):
    """A file, or its layout, cannot be read. The message gives the cause and the next step."""


class Text(NamedTuple):
    data: bytes  # UTF-8
    part: str = ""
    pages: tuple[int, ...] = ()
    table: Table | None = None


# A reader does not know the file's name. `Text.part`, `Gap.what` and `Skip.what` hold what follows
# it: "#Sheet2" for a part of the file, and "" for all of it.
Converted = Text | Gap | Skip


def not_a_table(name: str, cause: Unreadable) -> Gap:
    return Gap(name, f"read as text but not as a table, because {cause}")
