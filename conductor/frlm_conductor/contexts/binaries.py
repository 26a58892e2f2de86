"""Says what becomes of a file that is not plain text: a gap if it holds text, and else a skip."""

import re

from frlm_conductor.contexts.readers import suffix_of
from frlm_protocol.contexts import Gap, Skip

# No answer is looked for in programs, fonts, icons and what a file manager leaves behind.
_WORDLESS = {
    *(".pyc", ".pyo", ".o", ".a", ".so", ".dylib", ".dll", ".exe", ".class", ".wasm", ".jar"),
    *(".whl", ".ttf", ".otf", ".woff", ".woff2", ".eot", ".ico", ".icns", ".ds_store", "thumbs.db"),
}
_WITH_TEXT = {
    **dict.fromkeys([".msg", ".pst", ".ost"], "save the mail as .eml or .txt"),
    **dict.fromkeys([".pages", ".one", ".wpd", ".xps", ".mobi", ".djvu"], "save it as .pdf"),
    **dict.fromkeys([".mdb", ".accdb", ".dbf", ".avro", ".orc", ".feather"], "save it as .csv"),
    **dict.fromkeys([".evtx", ".journal"], "export it as text"),
    **dict.fromkeys([".rar", ".lz4"], "unpack it first"),
}
_SIGNATURES = {
    b"%PDF-": "a PDF; end its name in .pdf",
    b"\x1f\x8b\x08": "a gzip file; end its name in .gz",
    b"PK\x03\x04": "a zip or Office file; end its name in .zip, .docx or .xlsx",
    b"\xd0\xcf\x11\xe0": "an older Office file; save it as .docx, .xlsx or .pdf",
    b"SQLite format 3\0": "an SQLite database; end its name in .sqlite",
}
_HOLE = re.compile(rb"\0{16,}")
_MAX_NUL_SHARE = 0.02
_CONTROL = re.compile(rb"[\x01-\x06\x0e-\x1a\x1c-\x1f]")
_NULS = "it has NUL bytes; remove them, or try --encoding utf-16-le"


def is_wordless(name: str) -> bool:
    return suffix_of(name) in _WORDLESS or name.rpartition("/")[2].lower() in _WORDLESS


def is_binary(head: bytes) -> bool:
    """A crash can leave a run of NULs in a log, and an export a few after its values."""
    if b"\0" not in head:
        return head.startswith(tuple(_SIGNATURES))
    rest = _HOLE.sub(b"", head)
    has_many = rest.count(0) > _MAX_NUL_SHARE * len(rest)
    return has_many or bool(_CONTROL.search(head)) or b"\n" not in head


def left_out(name: str, head: bytes, *, is_meant_as_text: bool) -> Gap | Skip:
    """For a file whose first bytes show it to be binary."""
    if is_wordless(name):
        return Skip(name, "binary")
    if next_step := _WITH_TEXT.get(suffix_of(name)):
        return Gap(name, f"frlm does not read {suffix_of(name)} files; {next_step}")
    for signature, what in _SIGNATURES.items():
        if head.startswith(signature):
            return Gap(name, f"it is {what}")
    letters = head.replace(b"\0", b"")
    is_text = len(letters) >= 4 and not _CONTROL.search(letters)
    return Gap(name, _NULS) if is_meant_as_text or is_text else Skip(name, "binary", True)
