"""The formats that frlm reads. Adding one takes a file in this folder and a line in `FORMATS`.

A format's module has one of two functions, and is imported only when a file needs it:

- `layout(head)`, if the file is text as it stands: the `Table` that its first bytes show, if any.
- `convert(data)`, if text has to be made from it: each `Text` in it, and what is left out.

Both raise `Unreadable`.
"""

from importlib import import_module
from typing import NamedTuple

from frlm_conductor.contexts.readers.outcomes import Converted, Unreadable
from frlm_protocol.contexts import Table


class Format(NamedTuple):
    module: str | None = None
    is_converted: bool = False
    is_binary: bool = False  # otherwise it is decoded first, and its module sees UTF-8
    is_isolated: bool = False  # its parser can crash or hang, so it runs in another process

    def layout(self, head: bytes) -> Table | None:
        if self.module is None:
            return None
        table: Table | None = import_module(f"{__name__}.{self.module}").layout(head)
        return table

    def convert(self, data: bytes) -> list[Converted]:
        return list(import_module(f"{__name__}.{self.module}").convert(data))


PLAIN = Format()
FORMATS = {
    **dict.fromkeys([".csv", ".tsv"], Format("delimited")),
    **dict.fromkeys([".jsonl", ".ndjson"], Format("json_lines")),
    ".json": Format("json_array", is_converted=True),
    **dict.fromkeys([".html", ".htm"], Format("html", is_converted=True, is_isolated=True)),
    ".pdf": Format("pdf", is_converted=True, is_binary=True, is_isolated=True),
    ".docx": Format("docx", is_converted=True, is_binary=True, is_isolated=True),
    **dict.fromkeys(
        [".xlsx", ".xlsm"], Format("xlsx", is_converted=True, is_binary=True, is_isolated=True)
    ),
}

# These hold text that a user expects to be read, so passing over one leaves a gap.
_NEXT_STEPS = {
    **dict.fromkeys([".doc", ".odt"], "save it as .docx"),
    **dict.fromkeys([".xls", ".xlsb", ".ods", ".parquet"], "save it as .xlsx or .csv"),
    **dict.fromkeys([".ppt", ".pptx", ".odp", ".epub"], "save it as .pdf"),
    **dict.fromkeys([".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z"], "unpack it first"),
}


def suffix_of(name: str) -> str:
    """In lower case. It is asked several times of every file, and a Path would be slow."""
    stem, dot, ending = name.rpartition("/")[2].rpartition(".")
    return dot + ending.lower() if stem else ""


def is_gzipped(name: str) -> bool:
    return name.lower().endswith(".gz")


def format_of(name: str) -> Format:
    suffix = suffix_of(name.lower().removesuffix(".gz"))
    if suffix in _NEXT_STEPS:
        raise Unreadable(f"frlm does not read {suffix} files; {_NEXT_STEPS[suffix]}")
    return FORMATS.get(suffix, PLAIN)


def is_costly(name: str) -> bool:
    """Whether reading it is work enough to spread over cores, and to remember."""
    return is_gzipped(name) or FORMATS.get(suffix_of(name), PLAIN).is_isolated
