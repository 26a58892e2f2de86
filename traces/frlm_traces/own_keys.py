"""The public keys that a home's conductor has had, so that a rotation disowns no receipt.

Each is the name of an empty file beside the private key. They are not in the journal, since whoever
could alter that could then vouch for the alteration.
"""

from contextlib import suppress
from pathlib import Path


def remember_key(home: Path, public: str) -> None:
    with suppress(OSError):  # on a full disk, a later command does it
        if not (note := home / "keys" / f"{public}.public").exists():
            note.touch(0o600)


def own_keys(home: Path) -> set[str]:
    return {note.stem for note in (home / "keys").glob("*.public")}
