"""The guest image: a kernel, an initramfs, a read-only root and an empty scratch disk."""

import hashlib
import platform
import shlex
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import frlm_protocol
import frlm_worker
from frlm_protocol.errors import SandboxError
from frlm_worker.pods import staging, tools
from frlm_worker.pods.kernel import Kernel
from frlm_worker.sandbox.process import FIXED_VARIABLES
from frlm_worker.sandbox.scratch import MAX_ENTRIES, MAX_TOTAL_BYTES

KERNEL, INITRAMFS, ROOT, SCRATCH = "vmlinux", "initramfs.cpio", "root.ext4", "scratch.ext4"
MEMORY_ARGUMENT = "frlm_memory_bytes"  # the kernel hands it to the first process as a variable
# The sandbox's own limits come first, since they explain themselves.
SCRATCH_BYTES = MAX_TOTAL_BYTES + 2**28

FOR_PROGRAMS = ("numpy", "pandas", "regex", "scipy", "scikit-learn")
FOR_RUNTIME = ("jsonschema", "msgpack", "msgspec", "stringzilla")
_DRIVERS = ("virtio_mmio", "virtio_blk", "vmw_vsock_virtio_transport", "crc32c_generic", "ext4")
_STAMP = "runtime.sha256"
_OWN = [Path(package.__path__[0]) for package in (frlm_protocol, frlm_worker)]
# All of frlm that a guest imports. An image with another version of any of it is refused.
_SOURCES = (
    *("frlm_protocol/*.py", "frlm_worker/runtime/**/*.py", "frlm_worker/sandbox/*.py"),
    *("frlm_worker/pods/guest.py", "frlm_worker/pods/wire.py"),
)
_START = """\
mount -t ext4 -o ro /dev/vda /root
mount -t ext4 -o nosuid,nodev,noatime /dev/vdb /root/scratch
ln -s /proc/self/fd /dev/fd
mount --move /dev /root/dev
mount --move /proc /root/proc
exec env -i {variables} /bin/switch_root /root {python} -P -m frlm_worker.pods.guest ${memory}
"""


def build(folder: Path, kernel: Kernel, packages: Sequence[str] = ()) -> None:
    """Makes `folder`/image. Pods that are running keep the one that they started with."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise SandboxError(f"pods need Linux on x86-64, and this is {platform.platform()}")
    tools.locate("mke2fs")
    variables = {**FIXED_VARIABLES, "PYTHONPATH": staging.SITE, "TMPDIR": "/scratch"}
    script = _START.format(
        variables=shlex.join(f"{name}={value}" for name, value in variables.items()),
        python=shlex.quote(str(staging.PYTHON)),
        memory=MEMORY_ARGUMENT,
    )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix="build-") as draft:
        image, root = Path(draft, "image"), Path(draft, "root")
        image.mkdir()
        root.mkdir()
        (image / KERNEL).write_bytes(kernel.elf())
        (image / INITRAMFS).write_bytes(kernel.initramfs(_DRIVERS, script))
        staging.add_python(root, [*FOR_PROGRAMS, *FOR_RUNTIME, *packages], _OWN)
        staging.pack(root, image / ROOT)
        staging.make_disk(image / SCRATCH, SCRATCH_BYTES, "-N", str(2 * MAX_ENTRIES))
        (image / _STAMP).write_text(_runtime_hash())
        for file in image.iterdir():
            file.chmod(0o644)  # each pod's own user reads them
        if is_built(folder):
            (folder / "image").rename(Path(draft, "old"))
        image.rename(folder / "image")


def is_built(folder: Path) -> bool:
    return (folder / "image" / _STAMP).exists()


def find(folder: Path) -> Path:
    if not is_built(folder):
        raise SandboxError(f"{folder} has no guest image; run `frlm pods build`")
    if (folder / "image" / _STAMP).read_text() != _runtime_hash():
        raise SandboxError("the guest image holds another version of frlm; run `frlm pods build`")
    return folder / "image"


def runtime_files() -> list[Path]:
    roots = dict.fromkeys(own.parent for own in _OWN)  # one folder, once frlm is installed
    return [path for each in _SOURCES for root in roots for path in sorted(root.glob(each))]


def _runtime_hash() -> str:
    return hashlib.sha256(b"".join(map(Path.read_bytes, runtime_files()))).hexdigest()
