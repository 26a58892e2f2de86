"""A distribution's kernel, made fit for a microVM: unpacked, and with the drivers it lacks."""

import re
import struct
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from frlm_protocol.errors import UsageError
from frlm_worker.pods import tools
from frlm_worker.pods.staging import add_program

_ELF = b"\x7fELF"
_UNPACKERS = {
    b"\x02\x21\x4c\x18": "lz4",
    b"\xfd7zXZ": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x1f\x8b": "gzip",
}
# Offsets in a bzImage, from the x86 boot protocol.
_SETUP_SECTORS, _SIGNATURE, _PAYLOAD = 0x1F1, 0x202, 0x248
_PRELUDE = """\
#!/bin/busybox sh
set -e
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev
for module in /modules/*; do [ ! -e "$module" ] || insmod "$module"; done
"""


@dataclass(frozen=True)
class Kernel:
    path: Path

    @classmethod
    def find(cls, named: Path | None) -> Self:
        """The one named, or else this machine's newest, and a cloud kernel for choice."""
        if named:
            return cls(named.absolute())
        if installed := list(Path("/boot").glob("vmlinuz-*")):
            return cls(
                max(installed, key=lambda path: ("cloud" in path.name, path.stat().st_mtime))
            )
        raise UsageError(
            "/boot has no kernel; install one, such as Debian's linux-image-cloud-amd64, "
            "or name one with --kernel"
        )

    def elf(self) -> bytes:
        image = self.path.read_bytes()
        if image.startswith(_ELF):
            return image
        if not image.startswith(b"HdrS", _SIGNATURE):
            raise UsageError(f"{self.path} is not an x86-64 kernel; name a vmlinuz or a vmlinux")
        offset, size = struct.unpack_from("<II", image, _PAYLOAD)
        start = 512 * (image[_SETUP_SECTORS] + 1) + offset
        payload = image[start : start + size]
        # The last four bytes give the unpacked size, which only gzip takes as its own.
        return _unpack(payload if payload.startswith(b"\x1f\x8b") else payload[:-4])

    def initramfs(self, drivers: Iterable[str], script: str) -> bytes:
        """An archive that loads the drivers, and then runs a shell script as the first process."""
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder)
            for name in ("bin", "dev", "modules", "proc", "root"):
                (root / name).mkdir()
            add_program(root, Path(tools.locate("busybox")), Path("/bin/busybox"))
            for number, (name, module) in enumerate(self._modules(drivers).items()):
                (root / "modules" / f"{number:02}-{name}.ko").write_bytes(module)
            (root / "init").write_text(_PRELUDE + script)
            (root / "init").chmod(0o755)
            names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
            return tools.run("busybox", "cpio", "-o", "-H", "newc", stdin=names.encode(), cwd=root)

    def _modules(self, drivers: Iterable[str]) -> dict[str, bytes]:
        """Each after those that it needs. A driver with no module is taken to be built in."""
        version = self.path.name.partition("-")[2]
        files = {
            path.name.partition(".")[0].replace("-", "_"): path
            for prefix in ("lib", "usr/lib")
            for path in (self.path.parent.parent / prefix).glob(
                f"modules/{version or '-'}/**/*.ko*"
            )
        }
        ordered: dict[str, bytes] = {}

        def add(name: str) -> None:
            if name in files and name not in ordered:
                module = _unpack(files[name].read_bytes())
                needs = re.search(rb"\0depends=([\w,-]*)\0", module)
                for need in needs[1].decode().split(",") if needs else ():
                    add(need.replace("-", "_"))
                ordered[name] = module

        for driver in drivers:
            add(driver)
        return ordered


def _unpack(data: bytes) -> bytes:
    for magic, tool in _UNPACKERS.items():
        if data.startswith(magic):
            return tools.run(tool, "-dc", stdin=data)
    if not data.startswith(_ELF):
        raise UsageError("the kernel is not packed with lz4, xz, zstd or gzip; name another")
    return data
