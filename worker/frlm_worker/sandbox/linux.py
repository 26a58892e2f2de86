"""Confines the calling process on Linux, for good: Landlock for files, seccomp for the rest.

Both bind only the calling thread and those that it starts, so the process must have just the one.
"""

import ctypes
import os
import signal
import stat
import struct
import sys
from collections.abc import Sequence
from pathlib import Path

from frlm_protocol.errors import SandboxError
from frlm_worker.sandbox import seccomp

SYSTEM_PATHS = (
    *("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache"),
    *("/etc/localtime", "/etc/mime.types", "/dev/urandom"),
)
_OWN_MAPS = "/proc/self/maps"  # where scikit-learn looks for its thread pools

_libc = ctypes.CDLL(None, use_errno=True)

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _RULE_PATH_BENEATH = 1
_WRITE_FILE, _READ_FILE, _READ_DIR, _REMOVE_DIR, _REMOVE_FILE = (1 << n for n in range(1, 6))
_MAKE_DIR, _MAKE_REG, _REFER, _TRUNCATE = 1 << 7, 1 << 8, 1 << 13, 1 << 14
_FILE_RIGHTS = _READ_FILE | _WRITE_FILE | _TRUNCATE
_SCRATCH_RIGHTS = (
    _FILE_RIGHTS | _READ_DIR | _REMOVE_DIR | _REMOVE_FILE | _MAKE_DIR | _MAKE_REG | _REFER
)

_PR_SET_PDEATHSIG, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 1, 22, 38
_SECCOMP_MODE_FILTER = 2
_CAPABILITY_VERSION_3 = 0x20080522
_CAP_DAC_OVERRIDE, _CAP_DAC_READ_SEARCH = 1 << 1, 1 << 2


def confine(libraries: Sequence[str], readable: Sequence[str], scratch: str) -> None:
    machine = architecture()
    # Root keeps only its right to read a context that another user owns. Landlock bounds that.
    give_up_rights(kept=_CAP_DAC_OVERRIDE | _CAP_DAC_READ_SEARCH)
    # Left open: Landlock goes by inode, and /proc makes a new one once the old is out of use.
    os.open(_OWN_MAPS, os.O_PATH)
    present = [path for path in (*SYSTEM_PATHS, *libraries) if os.access(path, os.F_OK)]
    _restrict_files(
        dict.fromkeys(present, _READ_FILE | _READ_DIR)
        | dict.fromkeys((*readable, _OWN_MAPS), _READ_FILE)
        | {os.devnull: _FILE_RIGHTS, scratch: _SCRATCH_RIGHTS}
    )
    restrict_calls(seccomp.build_filter(machine, os.getpid()))


def architecture() -> str:
    machine = os.uname().machine
    if machine not in seccomp.ARCHITECTURES or sys.maxsize < 2**32:
        raise SandboxError(f"it needs 64-bit Python on x86_64 or aarch64, and this is {machine}")
    return machine


def die_with_parent() -> None:
    call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def memory_bytes(pid: int) -> int:
    """What a process holds in memory, apart from the files that it has mapped."""
    _, resident, file_backed, *_ = Path(f"/proc/{pid}/statm").read_bytes().split()
    return (int(resident) - int(file_backed)) * os.sysconf("SC_PAGE_SIZE")


def give_up_rights(kept: int) -> None:
    """Drops every capability but those, and lets no program that is started gain any."""
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    header = ctypes.create_string_buffer(struct.pack("=Ii", _CAPABILITY_VERSION_3, 0))
    held = (ctypes.c_uint32 * 6)()  # effective, permitted and inheritable; low words, then high
    call("capget", header, held)
    kept &= held[0]
    call("capset", header, struct.pack("=6I", kept, kept, 0, 0, 0, 0))


def _restrict_files(rights: dict[str, int]) -> None:
    try:
        version = call("syscall", _CREATE_RULESET, 0, 0, _ASK_VERSION)
    except OSError as error:
        raise SandboxError(
            f"Landlock is not available ({error.strerror}); it needs Linux 5.13 or later, "
            "with Landlock enabled and not blocked by a container"
        ) from error
    # Every right up to the last that this kernel knows. Later ones add nothing to the filter.
    handled = {1: _REFER - 1, 2: _TRUNCATE - 1}.get(version, 2 * _TRUNCATE - 1)
    ruleset = call("syscall", _CREATE_RULESET, struct.pack("=Q", handled), 8, 0)
    for path, granted in rights.items():
        target = os.open(path, os.O_PATH)
        possible = handled if stat.S_ISDIR(os.fstat(target).st_mode) else handled & _FILE_RIGHTS
        rule = struct.pack("=Qi", granted & possible, target)
        call("syscall", _ADD_RULE, ruleset, _RULE_PATH_BENEATH, rule, 0)
        os.close(target)
    call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def restrict_calls(program: bytes) -> None:
    instructions = ctypes.create_string_buffer(program)
    count = len(program) // seccomp.INSTRUCTION.size
    sock_fprog = struct.pack("HP", count, ctypes.addressof(instructions))
    try:
        call("prctl", _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, sock_fprog, 0, 0)
    except OSError as error:
        raise SandboxError(f"seccomp filters are not available ({error.strerror})") from error


def call(function: str, *arguments: object) -> int:
    # ctypes would pass a Python int as a C int, and leave the top of its register undefined.
    widened = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = getattr(_libc, function)(*widened)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
