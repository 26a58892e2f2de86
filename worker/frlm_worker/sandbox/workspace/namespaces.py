"""Confines a workspace on Linux, in namespaces of its own.

A command must start processes and change modes and times, which Landlock does not bound. So here
the user's files are absent, there is no network but a private loopback, and no other process can
be seen. The copy is in memory, and the kernel frees it with the last process, however that ends.
"""

import fcntl
import os
import resource
import socket
import struct
import sys
from pathlib import Path

from frlm_protocol.errors import SandboxError
from frlm_worker.sandbox import linux, seccomp
from frlm_worker.sandbox.linux import call

COPY, HOME, OWN = "/workspace", "/tmp", "/.frlm"  # the last is for frlm's own files
MAX_BYTES = 2 * 2**30
MAX_ENTRIES = 500_000
MAX_TASKS = 512  # processes and threads
PATH = f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin"

_NOBODY = 65534
# Not all of /usr: containers keep applications and their data in /usr/src.
_INSTALLED = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share")
_OF_PYTHON = ("bin", "lib", "lib64", "include", "pyvenv.cfg")
_SETTINGS = ("alternatives", "ld.so.cache", "localtime", "mime.types", "os-release", "services")
_DEVICES = ("null", "zero", "full", "random", "urandom")

_NAMESPACES = 0x3C020000  # mount, host name, IPC, user and process
_NETWORK_NAMESPACE = 0x40000000
_READ_ONLY, _NO_SUID, _BIND, _RECURSIVE, _PRIVATE = 1, 2, 0x1000, 0x4000, 0x40000
_DETACH, _AT_CWD, _AT_RECURSIVE, _MOUNT_SETATTR = 2, -100, 0x8000, 442
_PIVOT_ROOT = {"x86_64": 155, "aarch64": 41}
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_PR_SET_DUMPABLE = 4


def enter(libraries: list[str], empty_folder: str) -> int:
    """Returns in a new process, which is number 1 there. This one only waits for it.

    Gives the descriptor of a folder to which no path leads, so that no command can reach it.
    """
    machine = linux.architecture()
    # The kernel does not count root's processes, so root's commands run as another user.
    user, group = (os.geteuid(), os.getegid()) if os.geteuid() else (_NOBODY, _NOBODY)
    try:
        _unshare(user, group)
        linux.die_with_parent()
        if first := os.fork():
            os._exit(1 if os.waitpid(first, 0)[1] else 0)
        os.umask(0o022)
        _furnish(Path(empty_folder), libraries, user, group)
        hidden = _hidden_folder(Path(empty_folder, ".hidden"), user, group)
    except OSError as error:
        raise SandboxError(
            f"a workspace needs user namespaces, which this machine refuses ({error}). "
            "See Workspaces in docs/sandbox.md"
        ) from error
    os.chdir(empty_folder)
    call("syscall", _PIVOT_ROOT[machine], b".", b".")
    call("umount2", b".", _DETACH)
    os.chdir("/")
    socket.sethostname("workspace")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    if not os.geteuid():
        os.setgroups([])
        os.setgid(group)
        os.setuid(user)
    _, ceiling = resource.getrlimit(resource.RLIMIT_NPROC)
    tasks = MAX_TASKS if ceiling == resource.RLIM_INFINITY else min(MAX_TASKS, ceiling)
    resource.setrlimit(resource.RLIMIT_NPROC, (tasks, tasks))
    linux.give_up_rights(kept=0)
    call("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)  # so that no command can trace this process
    linux.die_with_parent()
    linux.restrict_calls(seccomp.build_command_filter(machine))
    return hidden


def _unshare(user: int, group: int) -> None:
    """Only a process that stays outside may map more than one user, so a helper writes the maps."""
    own, is_root = Path(f"/proc/{os.getpid()}"), not os.geteuid()
    waiting, go = os.pipe()
    if not (helper := os.fork()):
        try:
            os.close(go)
            os.read(waiting, 1)
            if not is_root:
                (own / "setgroups").write_text("deny")
            for name, number in (("uid_map", user), ("gid_map", group)):
                (own / name).write_text("0 0 1\n" * is_root + f"{number} {number} 1\n")
            os._exit(0)
        finally:
            os._exit(1)
    try:
        call("unshare", _NAMESPACES | _NETWORK_NAMESPACE)
    finally:
        os.close(waiting)
        os.close(go)
        _, status = os.waitpid(helper, 0)
    if status:
        raise OSError(f"user {user} cannot be mapped")


def _furnish(root: Path, libraries: list[str], user: int, group: int) -> None:
    call("mount", None, b"/", None, _RECURSIVE | _PRIVATE, None)
    size = f"size={MAX_BYTES},nr_inodes={MAX_ENTRIES},mode=755".encode()
    call("mount", b"tmpfs", bytes(root), b"tmpfs", _NO_SUID, size)
    for folder in (COPY, HOME, OWN, "/dev/shm", "/proc", "/etc"):
        (root / folder[1:]).mkdir(parents=True)
        os.chown(root / folder[1:], user, group)
    call("mount", b"proc", bytes(root / "proc"), b"proc", _READ_ONLY | 0b1110, None)
    for path in _visible(libraries):
        _show(path, root / path.relative_to("/"))
    (root / "dev/fd").symlink_to("/proc/self/fd")
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        (root / "dev" / name).symlink_to(f"/proc/self/fd/{number}")
    (root / "etc/passwd").write_text(f"frlm:x:{user}:{group}::{HOME}:/bin/sh\n")
    (root / "etc/group").write_text(f"frlm:x:{group}:\n")
    (root / "etc/hosts").write_text("127.0.0.1 localhost workspace\n::1 localhost\n")


def _hidden_folder(path: Path, user: int, group: int) -> int:
    path.mkdir()
    os.chown(path, user, group)
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    call("mount", b"tmpfs", bytes(path), b"tmpfs", _READ_ONLY | _NO_SUID, None)
    return descriptor


def _visible(libraries: list[str]) -> list[Path]:
    """The system's programs and frlm's Python. None of them lies within another."""
    pythons = {Path(sys.prefix), Path(sys.base_prefix), Path(sys.base_prefix).resolve()}
    link = Path(sys.executable)
    while link.is_symlink():
        link = Path(os.path.normpath(link.parent / link.readlink()))
        libraries = [*libraries, str(link)]
    wanted = {
        *(Path(top, name) for top in ("/", "/usr", "/usr/local") for name in _INSTALLED),
        *(top / name for top in pythons for name in _OF_PYTHON),
        *(Path("/etc", name) for name in _SETTINGS),
        *(Path("/dev", name) for name in _DEVICES),
        *map(Path, libraries),
    } - {Path("/share"), Path("/include")}
    return sorted(
        path for path in wanted if os.access(path, os.F_OK) and wanted.isdisjoint(path.parents)
    )


def _show(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        target.mkdir()
    else:
        target.touch()
    call("mount", bytes(source), bytes(target), None, _BIND | _RECURSIVE, None)
    settings = struct.pack("=4Q", _READ_ONLY | _NO_SUID, 0, 0, 0)
    call("syscall", _MOUNT_SETATTR, _AT_CWD, bytes(target), _AT_RECURSIVE, settings, len(settings))
