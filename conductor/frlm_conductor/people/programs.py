"""The programs that a conductor's owner has published, which any of its users may run by name.

Only the latest version is kept, since each run stores its own copy. A program that was removed
leaves an empty row, so that a version's number is never given twice.
"""

import time

from msgspec.structs import replace

from frlm_protocol.codec import Decoder, encode
from frlm_protocol.control import Published
from frlm_protocol.errors import UsageError
from frlm_protocol.runs import Program, is_program_name
from frlm_traces.store import Store

MAX_PROGRAMS = 1000
_PROGRAM = Decoder(Program)


def publish(store: Store, name: str, program: Program) -> int:
    """Gives its version, which stays as it is if the program has not changed."""
    if not is_program_name(name):
        raise UsageError(
            f"{name!r:.80} cannot be a program's name: use up to 64 small letters, digits, - and _"
        )
    data = encode(replace(program, name=name))
    with store.transaction() as db:
        sql = "SELECT program, version FROM programs WHERE name = ?"
        before, version = db.execute(sql, (name,)).fetchone() or (b"", 0)
        if before == data:
            return int(version)
        (count,) = db.execute("SELECT count(*) FROM programs WHERE length(program)").fetchone()
        if not before and count >= MAX_PROGRAMS:
            raise UsageError(f"a conductor has at most {MAX_PROGRAMS:,} programs; remove one")
        db.execute("REPLACE INTO programs VALUES (?,?,?,?)", (name, data, version + 1, time.time()))
    return int(version + 1)


def remove_program(store: Store, name: str) -> None:
    find_program(store, name)
    with store.transaction() as db:
        db.execute("UPDATE programs SET program = x'' WHERE name = ?", (name,))


def find_program(store: Store, name: str) -> Published:
    """Its runs show it as NAME@VERSION."""
    sql = "SELECT program, version FROM programs WHERE name = ? AND length(program)"
    for data, version in store.query(sql, name) if is_program_name(name) else ():
        return Published(replace(_PROGRAM.decode(data), name=f"{name}@{version}"), version)
    raise UsageError(f"there is no program {name!r:.80}; `frlm programs` lists them")


def program_names(store: Store) -> list[str]:
    sql = "SELECT name FROM programs WHERE length(program) ORDER BY name"
    return [name for (name,) in store.query(sql)]
