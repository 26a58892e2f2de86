"""A QEMU guest with no network, whose emulated processor lets Firecracker run inside it."""

import contextlib
import shlex
import shutil
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import psutil

from frlm_worker.pods import staging, tools

PROJECT = Path(__file__).parents[2]
PODS = Path("/pods")  # where the emulated host has its guest image
TOOLS = ("qemu-system-x86_64", "firecracker", "jailer", "busybox", "mke2fs")

_DISTRIBUTIONS = (
    *("pytest", "pytest-trio", "psutil", "msgspec", "msgpack", "requests-unixsocket"),
    *("btclib-secp256k1", "opentelemetry-sdk", "platformdirs", "pathspec", "stringzilla", "regex"),
    *("click", "httptools", "jsonschema", "filelock", "xlsxwriter"),
    *("cryptography", "webencodings", "websockets"),
)
_PACKAGES = (
    *("frlm", "frlm_conductor", "frlm_validator", "frlm_worker", "frlm_traces", "frlm_protocol"),
    "firecracker",
)
_DRIVERS = ("virtio_pci", "virtio_blk", "kvm_amd")
# The project's own settings name plugins that this machine has no use for.
_PYTEST_INI = """\
[pytest]
addopts = --import-mode=importlib --assert=plain --color=no -p no:cacheprovider
pythonpath = .
trio_mode = true
filterwarnings = error
markers =
    pods
    slow
"""
_START = """\
mount -t ext4 -o noatime /dev/vda /root
ln -s /proc/self/fd /dev/fd
mount -t sysfs sys /root/sys
mount -t cgroup2 cgroup2 /root/sys/fs/cgroup
ip link set lo up
mount --move /dev /root/dev
mount --move /proc /root/proc
exec env -i PATH=/bin HOME=/tmp PYTHONPATH={site} FRLM_TEST_PODS={pods} FRLM_TEST_EMULATED=1 \
    /bin/switch_root /root /bin/busybox sh -c {command}
"""


def prepare(folder, kernel, pods, arguments):
    """Makes the disk of a machine that runs Python with these arguments, and then turns off."""
    root = folder / "root"
    root.mkdir()
    own = [Path(find_spec(name).submodule_search_locations[0]) for name in _PACKAGES]
    staging.add_python(root, _DISTRIBUTIONS, own)
    for name in ("firecracker", "jailer", "busybox"):
        staging.add_program(root, Path(tools.locate(name)), Path("/bin", name))
    (root / "bin/cat").symlink_to("busybox")
    shutil.copytree(PROJECT / "tests", root / "project/tests")
    (root / "project/pytest.ini").write_text(_PYTEST_INI)
    pods.rename(staging.inside(root, PODS))
    staging.pack(root, folder / "disk", spare_bytes=4 * 2**30)
    python = shlex.join([str(staging.PYTHON), *arguments])
    command = f"cd /project; {python}; echo exit status $?; busybox poweroff -f"
    script = _START.format(site=staging.SITE, pods=PODS, command=shlex.quote(command))
    (folder / "initramfs").write_bytes(kernel.initramfs(_DRIVERS, script))


def run(folder, kernel, timeout_s):
    """Gives all that the machine printed, which is also in console.log as it goes."""
    # The kernel cannot calibrate its clock against an emulated timer on a busy host.
    clock = f"tsc_early_khz={round(psutil.cpu_freq().current * 1000)} tsc=reliable no_timer_check"
    log = folder / "console.log"
    command = [
        *(tools.locate("qemu-system-x86_64"), "-M", "q35", "-accel", "tcg", "-cpu", "max"),
        *("-m", "4096", "-nic", "none", "-nodefaults", "-display", "none", "-no-reboot"),
        *("-serial", f"file:{log}", "-kernel", kernel.path, "-initrd", folder / "initramfs"),
        *("-append", f"console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests {clock}"),
        *("-drive", f"file={folder / 'disk'},format=raw,if=virtio,cache=unsafe"),
    ]
    with psutil.Popen(command, stdin=subprocess.DEVNULL) as qemu:
        try:
            print(f"QEMU {_outcome(qemu, timeout_s)}", file=sys.stderr)
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                qemu.kill()
    return log.read_text(errors="replace")


def _outcome(process, timeout_s, still_s=60):
    """Waits for it. On a busy host a guest can halt for good, timers and all, and use no CPU."""
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline:
        used = process.cpu_times()
        with contextlib.suppress(psutil.TimeoutExpired):
            return f"ended with status {process.wait(still_s)}"
        if process.cpu_times() == used:
            return f"did nothing for {still_s} s"
    return f"was still running after {timeout_s} s"
