"""Every request that frlm makes of Firecracker, and sending them through firecracker-python."""

import functools
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import trio

from frlm_protocol.errors import SandboxError
from frlm_protocol.extras import missing_extra
from frlm_worker.pods.image import INITRAMFS, KERNEL, MEMORY_ARGUMENT, ROOT, SCRATCH

VCPUS = 1
OVERHEAD_BYTES = 256 * 2**20  # for the guest's kernel and agent, and the files that they cache
# Names within a jail.
API_SOCKET, VSOCK, STATE, MEMORY = "api.sock", "vsock.sock", "state", "memory"
NEW = "new-"  # a guest's memory is mapped from the old snapshot, which others may share

_BOOT_ARGUMENTS = (
    "console=ttyS0 quiet loglevel=1 reboot=k panic=-1 pci=off "
    "i8042.noaux i8042.nomux i8042.nopnp i8042.dumbkbd cryptomgr.notests"
)
_PACKAGE = "_frlm_firecracker"


class Request(NamedTuple):
    resource: str  # an attribute of firecracker-python's `Api`
    method: str
    body: dict[str, object]


PAUSE = Request("vm", "patch", {"state": "Paused"})
RESUME = Request("vm", "patch", {"state": "Resumed"})
SAVE = Request(
    "create_snapshot",
    "put",
    {"snapshot_type": "Full", "snapshot_path": NEW + STATE, "mem_file_path": NEW + MEMORY},
)
LOAD = Request(
    "load_snapshot",
    "put",
    {
        "snapshot_path": STATE,
        "mem_backend": {"backend_type": "File", "backend_path": MEMORY},
        "resume_vm": True,
    },
)


def boot(memory_bytes: int) -> list[Request]:
    """The whole of a guest's hardware, in which there is no network device."""
    arguments = f"{_BOOT_ARGUMENTS} {MEMORY_ARGUMENT}={memory_bytes}"
    size_mib = (memory_bytes + OVERHEAD_BYTES) >> 20
    return [
        _put("machine_config", vcpu_count=VCPUS, mem_size_mib=size_mib),
        _put("boot", kernel_image_path=KERNEL, initrd_path=INITRAMFS, boot_args=arguments),
        _put("drive", drive_id="root", path_on_host=ROOT, is_root_device=True, is_read_only=True),
        _put(
            "drive",
            drive_id="scratch",
            path_on_host=SCRATCH,
            is_root_device=False,
            is_read_only=False,
        ),
        _put("vsock", guest_cid=3, uds_path=VSOCK),
        _put("actions", action_type="InstanceStart"),
    ]


async def send(jail: Path, requests: Sequence[Request]) -> None:
    """The library sets no timeout. Its thread ends when a caller who gives up kills Firecracker."""
    await trio.to_thread.run_sync(_send, jail, requests, abandon_on_cancel=True)


@contextmanager
def short_path(jail: Path, name: str) -> Iterator[str]:
    """A socket's address holds only 108 bytes, and the library needs one in lower case."""
    descriptor = os.open(jail, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/{name}"
    finally:
        os.close(descriptor)


@functools.cache
def library() -> ModuleType:
    """Only its `api` module: the package's own import prints, and makes folders in /var/lib."""
    spec = importlib.util.find_spec("firecracker")
    if spec is None:
        raise SandboxError(missing_extra("firecracker", "a pod"))
    package = sys.modules[_PACKAGE] = ModuleType(_PACKAGE)
    package.__path__ = list(spec.submodule_search_locations or ())
    return importlib.import_module(f"{_PACKAGE}.api")


def _put(resource: str, **body: object) -> Request:
    return Request(resource, "put", body)


def _send(jail: Path, requests: Sequence[Request]) -> None:
    with short_path(jail, API_SOCKET) as path:
        api = library().Api(path)
        api.session.trust_env = False  # or it would heed HTTP_PROXY
        try:
            for resource, method, body in requests:
                getattr(getattr(api, resource), method)(**body)
        except library().APIError as error:
            raise SandboxError(f"Firecracker refused a request ({error})") from None
        finally:
            api.close()
