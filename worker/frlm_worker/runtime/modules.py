"""Lets a program that is a folder import its own modules, which come as source and not as files."""

import sys
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec
from pathlib import PurePosixPath
from types import ModuleType


class OwnModules:
    """A finder and loader for `sys.meta_path`. `run` is given a module, its path and its source."""

    def __init__(
        self, sources: Mapping[str, str], run: Callable[[ModuleType, str, str], None]
    ) -> None:
        self._sources = sources
        self._run = run
        self._folders = {str(each) for path in sources for each in PurePosixPath(path).parents}

    def install(self) -> None:
        """Raises ImportError, where `import` would silently give another module."""
        for path in self._sources:
            if (top := path.partition("/")[0].removesuffix(".py")) in sys.modules:
                raise ImportError(f"{path} would hide the library's module `{top}`; rename it")
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        stem = name.replace(".", "/")
        files = (f"{stem}/__init__.py", f"{stem}.py")
        file = next((each for each in files if each in self._sources), None)
        if file is None and stem not in self._folders:
            return None
        return ModuleSpec(name, self, origin=file, is_package=file != files[1])  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__spec__ and (file := module.__spec__.origin):
            self._run(module, file, self._sources[file])


def is_own_module(name: str) -> bool:
    return isinstance(getattr(sys.modules.get(name), "__loader__", None), OwnModules)
