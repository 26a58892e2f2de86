"""Lays out a root file system in a folder, from this machine's Python and its packages."""

import compileall
import re
import shutil
import subprocess
import sys
import sysconfig
import warnings
import zoneinfo
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from frlm_protocol.errors import UsageError
from frlm_protocol.extras import install_command
from frlm_worker.pods import tools

PYTHON = Path(sys.executable).resolve()
SITE = Path("/opt/frlm/site-packages")

_UNWANTED = shutil.ignore_patterns(
    *("test", "site-packages", "dist-packages", "config-*", "*.opt-?.pyc"),
    *("ensurepip", "idlelib", "lib2to3", "tkinter", "_tkinter.*", "turtledemo"),
)
_SYSTEM_FILES = ("/etc/ld.so.cache", "/etc/localtime", "/etc/mime.types")
_MOUNT_POINTS = ("dev", "proc", "scratch", "sys", "tmp")


def add_python(root: Path, distributions: Iterable[str], packages: Iterable[Path]) -> None:
    """The interpreter keeps its paths, by which it finds its libraries. Packages go in SITE."""
    for name in _MOUNT_POINTS:
        (root / name).mkdir()
    library, site = Path(sysconfig.get_path("stdlib")), inside(root, SITE)
    add_program(root, PYTHON, PYTHON)
    _add_folder(library, inside(root, library.resolve()))
    for path in map(Path, _SYSTEM_FILES):
        if path.exists():
            _add_file(path, inside(root, path))
    for path in map(Path, zoneinfo.TZPATH):
        if path.is_dir():
            _add_folder(path, inside(root, path))
    for package in packages:
        _add_folder(package, site / package.name)
    extensions = list(library.glob("lib-dynload/[!.]*.so"))
    for distribution in _with_requirements(distributions):
        for file in distribution.files or ():
            source = Path(str(file.locate()))
            if not {"..", "tests"} & set(file.parts) and source.exists():
                _add_file(source, site / file)
                if source.suffix == ".so":
                    extensions.append(source)
    _add_libraries(root, extensions)
    # The root is read-only, so what is not compiled now would be compiled in every session.
    with warnings.catch_warnings(action="ignore"):
        for folder in (inside(root, library.resolve()), site):
            compileall.compile_dir(folder, quiet=2, stripdir=str(root), prependdir="/", workers=0)


def add_program(root: Path, program: Path, place: Path) -> None:
    _add_file(program, inside(root, place))
    _add_libraries(root, [program])


def make_disk(path: Path, size_bytes: int, *options: str | Path) -> None:
    """An ext4 file system in a sparse file. No disk outlives its guest, so none has a journal."""
    with path.open("wb") as file:
        file.truncate(size_bytes)
    features = ("-O", "^has_journal,^resize_inode", "-m", "0", "-b", "4096")
    tools.run("mke2fs", "-q", "-F", "-t", "ext4", *features, *options, path)


def pack(root: Path, path: Path, spare_bytes: int = 0) -> None:
    sizes = [each.lstat().st_size + 4096 for each in root.rglob("*")]
    size_bytes = (int(1.1 * sum(sizes)) + spare_bytes + 2**25) >> 20 << 20
    make_disk(path, size_bytes, "-N", str(len(sizes) + 4096), "-d", root)


def inside(root: Path, path: Path) -> Path:
    return root / path.relative_to("/")


def _with_requirements(names: Iterable[str]) -> list[metadata.Distribution]:
    from packaging.requirements import Requirement

    found: dict[str, metadata.Distribution] = {}
    wanted = list(names)
    while wanted:
        try:
            distribution = metadata.distribution(name := wanted.pop())
        except metadata.PackageNotFoundError:
            raise UsageError(
                f"{name} is not installed beside frlm. Add it with: {install_command(name)}"
            ) from None
        if found.setdefault(distribution.name, distribution) is distribution:
            needs = map(Requirement, distribution.requires or ())
            wanted += [need.name for need in needs if not need.marker or need.marker.evaluate()]
    return list(found.values())


def _add_libraries(root: Path, binaries: list[Path]) -> None:
    # ldd fails on a static binary, which needs nothing.
    listing = subprocess.run([tools.locate("ldd"), *binaries], capture_output=True, text=True)
    for path in map(Path, set(re.findall(r"(?m)(?:=> |^\t)(/.*) \(0x", listing.stdout))):
        if not {"site-packages", "dist-packages"} & set(path.parts):  # a wheel brings its own
            _add_file(path, inside(root, path))


def _add_file(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(source, target)


def _add_folder(source: Path, target: Path) -> None:
    shutil.copytree(
        source, target, ignore=_UNWANTED, ignore_dangling_symlinks=True, dirs_exist_ok=True
    )
