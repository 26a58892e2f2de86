"""Finds the program that a caller means: a file, a folder, a built-in or a published one."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from frlm import programs
from frlm.client.inputs import MAX_PROGRAM_BYTES, PathLike, built_in, parse_program
from frlm.client.orders import give
from frlm.nodes.access import Access
from frlm_protocol import control
from frlm_protocol.errors import UsageError
from frlm_protocol.runs import MAX_MODULES, Program, is_program_name

_MAINS = ("main.py", "__main__.py")


def is_name(program: PathLike) -> bool:
    """Of what `frlm run` is given. A file of that name, or a program's folder, comes first."""
    if not (isinstance(program, str) and is_program_name(program)):
        return False
    return not os.path.isfile(program) and _main_of(Path(program)) is None  # noqa: PTH113


async def named(access: Access, name: str) -> Program:
    if name in programs.NAMES:
        return built_in(name)
    order = control.GetProgram(name[:200].encode(errors="replace").decode())
    try:
        return (await give(access, order, control.Published)).program
    except UsageError as error:
        folder = " The folder of that name has no main.py." * os.path.isdir(name)  # noqa: ASYNC240, PTH112
        raise UsageError(f"{error}. Built in are {', '.join(programs.NAMES)}.{folder}") from None


def read_program(path: Path) -> Program:
    """A file, or a folder with a main.py, of which only the Python files are read."""
    if not os.path.isdir(path):  # noqa: PTH112 - it never raises
        return _read_file(path)
    if (main := _main_of(path)) is None:
        raise UsageError(f"the folder {path} has no main.py to start from; add one, or name a file")
    program, modules = _read_file(main), {}
    size = len(program.source)
    for file in (file for file in _python_files(path) if file not in (main, path / "__main__.py")):
        top = (relative := file.relative_to(path)).parts[0].removesuffix(".py")
        if top in sys.stdlib_module_names or top.partition("_")[0] == "frlm":
            raise UsageError(f"{file} would hide the library's module `{top}`; rename it")
        modules[relative.as_posix()] = source = _read_file(file).source
        size += len(source)
        if size > MAX_PROGRAM_BYTES or len(modules) > MAX_MODULES:
            raise UsageError(
                f"{path} is over a program's limit of {MAX_PROGRAM_BYTES:,} bytes in "
                f"{MAX_MODULES:,} modules; move out the Python files that it does not import"
            )
    name = f"{path.resolve().name}/{main.name}".encode(errors="replace").decode()
    return replace(program, name=name, modules=modules)


def _main_of(folder: Path) -> Path | None:
    return next(filter(os.path.isfile, (folder / name for name in _MAINS)), None)


def _python_files(folder: Path) -> Iterator[Path]:
    """Those that `import` can name, but for a virtual environment's."""

    def refuse(error: OSError) -> None:
        raise UsageError(f"cannot read the program's folder {error.filename}: {error.strerror}")

    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = sorted(
            name
            for name in folders
            if name.isidentifier() and not os.path.lexists(Path(parent, name, "pyvenv.cfg"))
        )
        for name in sorted(files):
            if name.endswith(".py") and name.removesuffix(".py").isidentifier():
                yield Path(parent, name)


def _read_file(path: Path) -> Program:
    try:
        with path.open(encoding="utf-8-sig") as file:
            source = file.read(MAX_PROGRAM_BYTES + 1)
    except OSError as error:
        raise UsageError(
            f"cannot read the program {path}: {error.strerror}; name a Python file"
        ) from None
    except ValueError as error:
        raise UsageError(f"cannot read the program {path}: {error}") from None
    return parse_program(path, source)
