"""The parts of building and keeping pods that need no microVM."""

import gzip
import os
import struct
import subprocess
import sys

import pytest

from frlm_protocol.errors import SandboxError, UsageError
from frlm_worker.pods import image
from frlm_worker.pods.jails import open_jail_directory
from frlm_worker.pods.kernel import Kernel
from frlm_worker.pods.machine import copy_sparse

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="pods need Linux")


def test_a_kernel_is_unpacked_and_any_other_file_refused(tmp_path):
    path, payload = tmp_path / "vmlinuz", gzip.compress(b"\x7fELF kernel")
    header = bytearray(1024 + 7)
    header[0x1F1], header[0x202:0x206] = 1, b"HdrS"
    struct.pack_into("<II", header, 0x248, 7, len(payload))
    path.write_bytes(header + payload + b"a signature")
    assert Kernel(path).elf() == b"\x7fELF kernel"
    path.write_text("notes")
    with pytest.raises(UsageError, match="not an x86-64 kernel"):
        Kernel(path).elf()


def test_a_missing_or_stale_image_names_the_command_that_builds_one(tmp_path):
    with pytest.raises(SandboxError, match="no guest image; run `frlm pods build`"):
        image.find(tmp_path)
    (tmp_path / "image").mkdir()
    (tmp_path / "image/runtime.sha256").write_text("of an older frlm")
    with pytest.raises(SandboxError, match="another version of frlm; run `frlm pods build`"):
        image.find(tmp_path)


def test_an_image_goes_stale_with_any_module_that_its_guest_imports():
    code = (
        "import sys, frlm_worker.pods.guest\n"
        "for name, module in sys.modules.items():\n"
        "    if name.startswith('frlm') and not hasattr(module, '__path__'):\n"
        "        print(module.__file__)"
    )
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert any(path.endswith("seccomp.py") for path in imported)
    assert set(imported) <= set(map(str, image.runtime_files()))


def test_a_scratch_disk_is_copied_with_its_holes(tmp_path):
    with (tmp_path / "old").open("wb") as file:
        file.truncate(2**30)
        os.pwrite(file.fileno(), b"data", 2**29)
    copy_sparse(tmp_path / "old", tmp_path / "new")
    with (tmp_path / "new").open("rb") as file:
        assert os.pread(file.fileno(), 6, 2**29 - 1) == b"\0data\0"
        status = os.fstat(file.fileno())
    assert status.st_size == 2**30
    assert status.st_blocks * 512 < 2**24


async def test_a_worker_sweeps_what_a_dead_one_left_and_not_a_live_one(tmp_path):
    left = tmp_path / "run-dead"
    left.mkdir()
    (left / "memory").touch()
    async with open_jail_directory(tmp_path) as first, open_jail_directory(tmp_path) as second:
        assert set(tmp_path.iterdir()) == {first.path, second.path}
    assert not list(tmp_path.iterdir())
