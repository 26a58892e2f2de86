"""Builds the seccomp filter: a BPF program that answers every unlisted call with an errno.

It closes what Landlock leaves open: sockets of every kind, new processes, signals and ptrace,
changes to a file's mode, owner or times, higher limits, and memory that RLIMIT_DATA does not count.
"""

import errno
import struct
from typing import NamedTuple

from frlm_worker.sandbox.syscalls import ALLOWED, DENIED_TO_COMMANDS, GUARDED, SOCKET, Numbers

# AUDIT_ARCH_*, in the order of the columns in `syscalls`.
ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
INSTRUCTION = struct.Struct("=HBBI")

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER_OFFSET, _ARCH_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16  # in struct seccomp_data
_ALLOW, _ERRNO = 0x7FFF0000, 0x00050000
# The C library falls back to an older call only on ENOSYS. It must do so for clone3 and openat2,
# whose arguments lie behind a pointer that a filter cannot follow.
_FIRST_RECENT_CALL = 435

# These have the same values on both architectures.
_O_WRONLY, _O_RDWR, _O_ACCMODE, _O_TRUNC = 0x1, 0x2, 0x3, 0x200
_MAP_SHARED, _MAP_ANONYMOUS, _MAP_GROWSDOWN = 0x1, 0x20, 0x100
_CLONE_THREAD, _CLONE_NAMESPACES = 0x10000, 0x7E020000
_AF_UNIX, _SOCK_STREAM, _SOCK_TYPE_MASK = 1, 1, 0xF
_PRIVATE_FAMILIES = (1, 2, 10, 16)  # Unix, IPv4, IPv6 and netlink. A namespace does not hold vsock
# Duplicating, flags and record locks. Not F_SETOWN, which aims signals at any process.
_FCNTL_COMMANDS = (0, 1, 2, 3, 4, 5, 6, 7, 1030)
# TCGETS, TIOCGWINSZ, FIONREAD, FIONBIO, FIONCLEX, FIOCLEX.
_IOCTL_REQUESTS = (0x5401, 0x5413, 0x541B, 0x5421, 0x5450, 0x5451)


class _Is(NamedTuple):
    """Holds when one half of an argument, under the mask, has the value."""

    argument: int
    value: int
    mask: int = 0xFFFFFFFF
    high_half: bool = False


def build_filter(machine: str, pid: int) -> bytes:
    guards = _guards(pid)
    verdicts = {numbers: [_op(_RETURN, _ALLOW)] for numbers in ALLOWED.values()}
    verdicts |= {numbers: _any_of(guards[name]) for name, numbers in GUARDED.items()}
    return _build(machine, verdicts, otherwise=_ERRNO | errno.EPERM)


def build_command_filter(machine: str) -> bytes:
    """For a workspace, where namespaces do most of the confining."""
    absent = [_op(_RETURN, _ERRNO | errno.ENOSYS)]
    verdicts = dict.fromkeys(DENIED_TO_COMMANDS.values(), absent)
    verdicts[GUARDED["clone"]] = _any_of([[_Is(0, 0, _CLONE_NAMESPACES)]])
    verdicts[SOCKET] = _any_of([[_Is(0, family)] for family in _PRIVATE_FAMILIES])
    return _build(machine, verdicts, otherwise=_ALLOW)


def _build(machine: str, verdicts: dict[Numbers, list[bytes]], otherwise: int) -> bytes:
    column = list(ARCHITECTURES).index(machine)
    program = [
        _op(_LOAD, _ARCH_OFFSET),
        _op(_IF_EQUAL, ARCHITECTURES[machine], skip_if_so=1),
        _op(_RETURN, _ERRNO | errno.ENOSYS),
        _op(_LOAD, _NUMBER_OFFSET),
    ]
    for numbers, verdict in verdicts.items():
        if (number := numbers[column]) is not None:
            program += [_op(_IF_EQUAL, number, skip_if_not=len(verdict)), *verdict]
    program += [
        _op(_IF_AT_LEAST, _FIRST_RECENT_CALL, skip_if_not=1),
        _op(_RETURN, _ERRNO | errno.ENOSYS),
        _op(_RETURN, otherwise),
    ]
    return b"".join(program)


def _guards(pid: int) -> dict[str, list[list[_Is]]]:
    """For each guarded call, its permitted forms. In a form, every condition must hold."""

    def opening(flags: int) -> list[list[_Is]]:
        # Before its third version, Landlock checks O_TRUNC only as a part of opening to write.
        return [
            [_Is(flags, 0, _O_ACCMODE | _O_TRUNC)],
            [_Is(flags, _O_WRONLY, _O_ACCMODE)],
            [_Is(flags, _O_RDWR, _O_ACCMODE)],
        ]

    return {
        "open": opening(1),
        "openat": opening(2),
        "mmap": [
            [_Is(3, 0, _MAP_GROWSDOWN | _MAP_SHARED)],
            [_Is(3, 0, _MAP_GROWSDOWN | _MAP_ANONYMOUS)],
        ],
        "clone": [[_Is(0, _CLONE_THREAD, _CLONE_THREAD | _CLONE_NAMESPACES)]],
        "kill": [[_Is(0, pid)]],
        "tgkill": [[_Is(0, pid)]],
        "prlimit64": [[_Is(0, 0), _Is(2, 0), _Is(2, 0, high_half=True)]],  # reading its own
        # asyncio needs a pair. A datagram pair could also send to any named socket.
        "socketpair": [[_Is(0, _AF_UNIX), _Is(1, _SOCK_STREAM, _SOCK_TYPE_MASK)]],
        "fcntl": [[_Is(1, command)] for command in _FCNTL_COMMANDS],
        "ioctl": [[_Is(1, request)] for request in _IOCTL_REQUESTS],
    }


def _any_of(forms: list[list[_Is]]) -> list[bytes]:
    program = []
    for conditions in forms:
        rest = [_op(_RETURN, _ALLOW)]
        for condition in conditions:
            rest = [
                _op(_LOAD, _ARGUMENTS_OFFSET + 8 * condition.argument + 4 * condition.high_half),
                _op(_AND, condition.mask),
                _op(_IF_EQUAL, condition.value, skip_if_not=len(rest)),
                *rest,
            ]
        program += rest
    return [*program, _op(_RETURN, _ERRNO | errno.EPERM)]


def _op(code: int, operand: int, skip_if_so: int = 0, skip_if_not: int = 0) -> bytes:
    return INSTRUCTION.pack(code, skip_if_so, skip_if_not, operand)
