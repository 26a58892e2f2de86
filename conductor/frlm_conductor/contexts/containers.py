"""The files in an archive, a mailbox or a message, chosen as those in a folder are."""

import lzma
import posixpath
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from frlm_conductor.contexts.folders import IGNORED, is_log, skip
from frlm_conductor.contexts.ignores import Ignores, rules_of
from frlm_conductor.contexts.readers.archives import Expansion
from frlm_conductor.contexts.readers.outcomes import Member, Unreadable
from frlm_conductor.contexts.sources import File
from frlm_protocol.contexts import Gap, Skip

MAX_DEPTH = 8
_MAX_IGNORE_BYTES = 2**20
# What Python's readers of archives raise for a damaged one.
DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, OSError)


def damaged(name: str, error: Exception) -> Gap:
    cause = " ".join(str(error).split())[:100] or type(error).__name__
    return Gap(name, f"a damaged archive ({cause}); fetch it again")


def files_in(parent: File, members: Iterable[Member]) -> Iterator[File | Skip | Gap]:
    """All are listed before any is read, so that a limit refuses it quickly. Raises Unreadable."""
    if parent.depth == MAX_DEPTH:
        raise Unreadable(f"it lies past the limit of {MAX_DEPTH} archives deep; unpack them first")
    expansion = parent.expansion or Expansion(parent.size_bytes)
    listed = []
    try:
        for member in members:
            expansion.add(member.size_bytes, files=1)
            listed.append(member._replace(name=_tidied(member.name)))
        ignores = {
            posixpath.dirname(each.name): _ignores(each)
            for each in listed
            if posixpath.basename(each.name) == ".gitignore"
        }
    except (*DAMAGE, ValueError, NotImplementedError) as error:
        yield damaged(parent.name, error)
        ignores = {}
        if any(posixpath.basename(each.name) == ".gitignore" for each in listed):
            return  # what it keeps back is not known
    homes = {posixpath.dirname(each.name) for each in listed if each.name.endswith("journal.lock")}
    names = {member.name for member in listed if member.size_bytes}
    seen = Counter[str]()
    for member in listed:
        name = f"{parent.name}/{_numbered(member.name, seen)}"
        if why := _why_not(parent, member, ignores, homes):
            yield skip(name, why)
        elif member.open is None:
            yield Skip(name, "not a regular file")
        else:
            if f"{member.name}-wal" in names:
                yield Gap(name, "its latest changes are in its -wal file; unpack both first")
            inner = parent.filters.within(member.name, PurePosixPath(parent.name))
            yield File(
                name,
                None,
                member.size_bytes,
                "",
                member.open,
                False,
                inner,
                parent.depth + 1,
                expansion,
            )


def _tidied(name: str) -> str:
    """It is only ever a name, and nothing is written there."""
    printable = "".join(each if each.isprintable() else "?" for each in name)
    return posixpath.normpath(f"/{printable}").lstrip("/") or "unnamed"


def _numbered(name: str, seen: Counter[str]) -> str:
    """Two members may have one name. The number goes first, so that the extension stays last."""
    folder, base = posixpath.split(name)
    unique = name
    while seen[unique]:
        seen[name] += 1
        unique = posixpath.join(folder, f"({seen[name]}) {base}")
    seen[unique] += 1
    return unique


def _ignores(member: Member) -> Ignores:
    if member.open is None:
        return Ignores()
    with member.open() as stream:
        return rules_of(stream.read(_MAX_IGNORE_BYTES))


def _why_not(
    parent: File, member: Member, ignores: dict[str, Ignores], homes: set[str]
) -> str | None:
    *folders, base = member.name.split("/")
    if base.startswith("._") or "__MACOSX" in folders:
        return "a file manager's own"
    if why := parent.filters.why_not_key(member.name, PurePosixPath(parent.name)):
        return why
    rules, path, is_ignored = ignores.get("", Ignores()), "", False
    for folder in folders if ignores or homes else ():
        is_ignored = is_ignored or rules.match(f"{folder}/")
        if (path := posixpath.join(path, folder)) in homes:
            return "frlm's own"
        rules = Ignores(rules.below(folder).rules + ignores.get(path, Ignores()).rules)
    if "" in homes:
        return "frlm's own"
    return IGNORED if (is_ignored or rules.match(base)) and not is_log(member.name) else None
