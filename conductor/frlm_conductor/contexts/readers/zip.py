"""A zip archive as a folder."""

import stat
import zipfile
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO, cast

from frlm_conductor.contexts.readers.outcomes import Member, Unreadable

_ENCRYPTED = 0x1  # among a member's flags


def members(stream: BinaryIO) -> Iterator[Member]:
    archive = zipfile.ZipFile(stream)
    for info in archive.infolist():
        if not info.is_dir():
            name = info.filename.replace("\\", "/")  # as older Windows tools write it
            is_link = stat.S_ISLNK(info.external_attr >> 16)
            # zipfile never gives more of a member than its declared size.
            yield Member(name, info.file_size, None if is_link else partial(_open, archive, info))


def _open(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> BinaryIO:
    if info.flag_bits & _ENCRYPTED:
        raise Unreadable("encrypted; unpack it with its password first")
    try:
        return cast(BinaryIO, archive.open(info))
    except NotImplementedError:
        raise Unreadable("it is packed in a way that frlm does not read; unpack it first") from None
