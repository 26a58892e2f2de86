"""The formats that frlm reads. Adding one takes a file in this folder and a line in `FORMATS`.

A format's module has one of three functions, and is imported only when a file needs it:

- `layout(head)`, if the file is text as it stands: the `Table` that its first bytes show, if any.
- `convert(data)`, if text has to be made from it: each `Text` in it, and what is left out.
- `members(stream)`, if it is read as a folder: each `Member`. The stream can seek.

The first `Text` may hold scans. Then `scanned(data, key)` gives each as a picture's file.

All raise `Unreadable`.
"""

import codecs
import re
from collections.abc import Iterator
from importlib import import_module
from typing import BinaryIO, NamedTuple

from frlm_conductor.contexts.readers.outcomes import Converted, Member, Unreadable
from frlm_protocol.contexts import Table


class Format(NamedTuple):
    module: str | None = None
    is_converted: bool = False
    is_binary: bool = False  # otherwise it is decoded first, and its module sees UTF-8
    is_isolated: bool = False  # its parser can crash or hang, so it runs in another process
    is_folder: bool = False
    needs_extra: bool = False  # its library comes with `frlm[files]`

    def layout(self, head: bytes) -> Table | None:
        if self.module is None:
            return None
        table: Table | None = import_module(f"{__name__}.{self.module}").layout(head)
        return table

    def convert(self, data: bytes) -> list[Converted]:
        return list(import_module(f"{__name__}.{self.module}").convert(data))

    def scanned(self, data: bytes, key: str) -> bytes:
        picture: bytes = import_module(f"{__name__}.{self.module}").scanned(data, key)
        return picture

    def members(self, stream: BinaryIO) -> Iterator[Member]:
        yield from import_module(f"{__name__}.{self.module}").members(stream)


def _binary(module: str, *, needs_extra: bool = False) -> Format:
    return Format(
        module, is_converted=True, is_binary=True, is_isolated=True, needs_extra=needs_extra
    )


PLAIN = Format()
PICTURE = _binary("picture", needs_extra=True)
FORMATS = {
    **dict.fromkeys([".csv", ".tsv"], Format("delimited")),
    **dict.fromkeys([".jsonl", ".ndjson"], Format("json_lines")),
    ".json": Format("json_array", is_converted=True),
    **dict.fromkeys([".html", ".htm", ".xhtml"], _binary("html")),
    ".pdf": _binary("pdf"),
    **dict.fromkeys([".docx", ".docm", ".dotx"], _binary("docx")),
    ".doc": _binary("doc"),
    ".rtf": _binary("rtf"),
    **dict.fromkeys([".pptx", ".pptm", ".ppsx"], _binary("pptx")),
    **dict.fromkeys([".odt", ".odp"], _binary("opendocument")),
    ".epub": _binary("epub"),
    **dict.fromkeys([".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif"], PICTURE),
    **dict.fromkeys([".webp", ".avif", ".heic", ".heif"], PICTURE),
    **dict.fromkeys([".xlsx", ".xlsm"], _binary("xlsx")),
    ".xls": _binary("xls"),
    ".ods": _binary("ods"),
    ".parquet": _binary("parquet", needs_extra=True),
    **dict.fromkeys([".sqlite", ".sqlite3", ".db3"], _binary("sqlite")),
    ".eml": _binary("eml"),
    ".mbox": Format("mbox", is_folder=True),
    ".zip": Format("zip", is_folder=True),
    **dict.fromkeys([".tar", ".tgz", ".tbz2", ".txz"], Format("tar", is_folder=True)),
}

# These hold text that a user expects to be read, so passing over one leaves a gap.
_NEXT_STEPS = {
    **dict.fromkeys([".xlsb", ".numbers"], "save it as .xlsx or .csv"),
    **dict.fromkeys([".ppt", ".pps"], "save it as .pptx or .pdf"),
    **dict.fromkeys([".bz2", ".xz", ".zst", ".7z"], "unpack it first"),
}


_PACKED_TAR = re.compile(r"\.tar\.(gz|bz2|xz)$")
_MAILBOX = re.compile(rb"From \S+ .*\d\d:\d\d.*\n[!-9;-~]+:")
_MAIL_HEADERS = re.compile(rb"(?:[!-9;-~]+:.*\n(?:[ \t].*\n)*+)++\r?\n")
_MIME = re.compile(rb"(?ims)(?=.*^from:)(?=.*^(mime-version|content-transfer-encoding):)")
_SAVED_MAIL = re.compile(r"(?:^|/)(?:[^./]*\.?|\d+\.[^/]*\d[^/]*)$")  # `Inbox`, or as in a Maildir


def suffix_of(name: str) -> str:
    """In lower case. It is asked several times of every file, and a Path would be slow."""
    stem, dot, ending = name.rpartition("/")[2].rpartition(".")
    return dot + ending.lower() if stem else ""


def is_gzipped(name: str) -> bool:
    """The reader of tar archives unpacks them itself."""
    return name.lower().endswith(".gz") and not _PACKED_TAR.search(name.lower())


def format_of(name: str) -> Format:
    suffix = _suffix(name)
    if suffix in _NEXT_STEPS:
        raise Unreadable(f"frlm does not read {suffix} files; {_NEXT_STEPS[suffix]}")
    return FORMATS.get(suffix, PLAIN)


def format_by_content(name: str, head: bytes) -> Format | None:
    """For the files that programs save under a name that does not tell."""
    if head.startswith(b"SQLite format 3\0") and _suffix(name) == ".db":
        return FORMATS[".sqlite"]
    if head.startswith(codecs.BOM_UTF16_LE) and _suffix(name) == ".txt":
        from frlm_conductor.contexts.readers.delimited import is_unicode_text

        return FORMATS[".tsv"] if is_unicode_text(head) else None
    if not _SAVED_MAIL.search(name):
        return None
    if _MAILBOX.match(head):
        return FORMATS[".mbox"]
    headers = _MAIL_HEADERS.match(head)
    return FORMATS[".eml"] if headers and _MIME.match(headers[0]) else None


def is_archive(name: str) -> bool:
    return _suffix(name) != ".mbox" and FORMATS.get(_suffix(name), PLAIN).is_folder


def is_picture(name: str) -> bool:
    return FORMATS.get(_suffix(name)) is PICTURE


def may_hold_files(name: str) -> bool:
    return _suffix(name) == ".eml" or FORMATS.get(_suffix(name), PLAIN).is_folder


def is_costly(name: str) -> bool:
    """Whether reading it is work enough to spread over cores, and to remember."""
    kind = FORMATS.get(_suffix(name), PLAIN)
    return is_gzipped(name) or kind.is_isolated or kind.is_folder


def _suffix(name: str) -> str:
    return suffix_of(_PACKED_TAR.sub(".tar", name.lower()).removesuffix(".gz"))
