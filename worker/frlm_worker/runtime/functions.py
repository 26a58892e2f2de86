"""Writes a program's check function as source text that stands alone.

Each function is rebuilt in a scope of its own that binds all the names it uses, so that closures
which share a name do not clash. The text ends by defining `check(result, prompt, fragment)`.
"""

import ast
import builtins
import dis
import functools
import inspect
import math
import re
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType

from frlm_protocol.checks import MAX_CHECK_CHARS
from frlm_worker.runtime.answers import ANSWER_TYPES
from frlm_worker.runtime.modules import is_own_module

MAX_CACHED_FUNCTIONS = 256
_NEVER_RETURNS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_PLAIN_TYPES = {kind: plain for plain, kind in ANSWER_TYPES.items()}


class Functions:
    """The source of every cell so far. A filename would not do, since cells may share one."""

    def __init__(self) -> None:
        self._cells: list[tuple[list[CodeType], str]] = []
        self.definition = functools.lru_cache(MAX_CACHED_FUNCTIONS)(self._definition)

    def add_cell(self, codes: list[CodeType], source: str) -> None:
        self._cells.append((codes, source))

    def check_source(self, function: object) -> str:
        if not isinstance(function, FunctionType) or not self.definition(function.__code__):
            raise TypeError(
                "a check must be a def or a lambda written in the program, such as "
                f"`lambda result: ...`; this {type(function).__name__} is not"
            )
        if function.__code__.co_flags & _NEVER_RETURNS:
            raise TypeError("a check must return True or False, so it cannot yield or be async")
        writer = _Writer(self)
        call = f"{writer.function(function)}({_arguments(function)})"
        check = f"def check(result, prompt, fragment):\n    return {call}\n"
        source = "\n".join([*writer.blocks, check])
        if len(source) > MAX_CHECK_CHARS:
            raise ValueError(
                f"the check, with the values it uses, has {len(source):,} characters, "
                f"the limit {MAX_CHECK_CHARS:,}; have it refer to less"
            )
        return source

    def _definition(self, code: CodeType) -> str | None:
        """Text that binds `_function`. None for code that no cell holds."""
        for codes, source in reversed(self._cells):
            for parent in (each for top in codes for each in nested(top)):
                if any(constant is code for constant in parent.co_consts):
                    return _bare(_node(code, parent, source))
        return None


class _Writer:
    def __init__(self, functions: Functions) -> None:
        self._functions = functions
        self._names: dict[FunctionType, str] = {}
        self._written: set[FunctionType] = set()
        self.blocks: list[str] = []

    def function(self, function: FunctionType) -> str:
        """An expression for the function, which is written out once."""
        if name := self._names.get(function):
            # One that is still being written is recursive, and must be looked up when called.
            return name if function in self._written else f"lambda *a, **k: {name}(*a, **k)"
        name = self._names[function] = f"_function_{len(self._names)}"
        code = function.__code__
        lines = [self._binding(*used, code) for used in sorted(_used(function).items())]
        lines.append(self._functions.definition(code) or "")
        for value in function.__defaults__ or ():
            lines.append(self._binding("_default", value, code))
            lines.append("_function.__defaults__ = (*(_function.__defaults__ or ()), _default)")
        if function.__kwdefaults__:
            lines.append("_function.__kwdefaults__ = {}")
            for keyword, value in function.__kwdefaults__.items():
                lines.append(self._binding("_default", value, code))
                lines.append(f"_function.__kwdefaults__[{keyword!r}] = _default")
        scope = ast.parse("def _scope(): return _function")
        assert isinstance(scope.body[0], ast.FunctionDef)
        # Joined as a tree, since indenting text would change a docstring's lines.
        scope.body[0].body[:0] = ast.parse("\n".join(lines)).body
        self.blocks.append(f"{ast.unparse(scope)}\n{name} = _scope()\n")
        self._written.add(function)
        return name

    def _binding(self, name: str, value: object, user: CodeType) -> str:
        if isinstance(value, FunctionType) and self._functions.definition(value.__code__):
            return f"{name} = {self.function(value)}"
        if isinstance(value, ModuleType) and _is_library(value.__name__):
            parts = [f"import {part} as _submodule" for part in _submodules(value, user)]
            return "\n".join([*parts, f"import {value.__name__} as {name}"])
        if isinstance(value, ModuleType) and is_own_module(value.__name__):
            raise TypeError(
                f"the check uses the module `{name}`, which cannot go to a validator; "
                f"import what it needs by name, as in `from {value.__name__} import ...`"
            )
        if origin := _origin(value):
            return "from {} import {} as {}".format(*origin, name)
        try:
            return f"{name} = {_literal(value)}"
        except (TypeError, RecursionError) as error:
            what = f"a default of `{user.co_name}`" if name == "_default" else f"`{name}`"
            kind = error if isinstance(error, TypeError) else "value that holds itself"
            raise TypeError(
                f"the check uses {what}, and this {kind} cannot go to a validator; "
                "use only plain data, libraries and the program's own functions"
            ) from None


def _arguments(function: FunctionType) -> str:
    """Two more parameters with defaults get the prompt and the fragment only if so named."""
    signature = inspect.signature(function)
    choices = [["result"], ["result", "prompt", "fragment"]]
    if list(signature.parameters)[1:3] == ["prompt", "fragment"]:
        choices.reverse()
    for arguments in choices:
        try:
            signature.bind(*arguments)
        except TypeError:
            continue
        return ", ".join(arguments)
    raise TypeError(f"a check takes (result) or (result, prompt, fragment), not {signature}")


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def _node(code: CodeType, parent: CodeType, source: str) -> ast.stmt | ast.expr:
    """The instruction that loads a function's code starts where its def or lambda does."""
    at = next(each.positions for each in dis.get_instructions(parent) if each.argval is code)
    assert at is not None
    return next(
        node
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Lambda | ast.FunctionDef | ast.AsyncFunctionDef)
        and (node.lineno, node.col_offset) == (at.lineno, at.col_offset)
    )


def _bare(node: ast.stmt | ast.expr) -> str:
    """Without decorators, defaults and annotations, which ran when the function was defined."""
    assert isinstance(node, ast.Lambda | ast.FunctionDef | ast.AsyncFunctionDef)
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    if isinstance(node, ast.Lambda):
        return f"_function = {ast.unparse(node)}"
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    node.name, node.decorator_list, node.returns = "_function", [], None
    return ast.unparse(node)


def _used(function: FunctionType) -> dict[str, object]:
    """The globals and closure values that a function refers to."""
    code, used = function.__code__, {}
    for name in _global_names(code):
        if name in function.__globals__:
            used[name] = function.__globals__[name]
        elif not hasattr(builtins, name):
            raise TypeError(f"the check uses `{name}`, which is not defined yet")
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            used[name] = cell.cell_contents
        except ValueError:
            raise TypeError(f"the check uses `{name}`, which is not defined yet") from None
    return used


@functools.lru_cache(MAX_CACHED_FUNCTIONS)
def _global_names(code: CodeType) -> list[str]:
    names = []
    for instruction in (each for part in nested(code) for each in dis.get_instructions(part)):
        if instruction.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            raise TypeError(
                f"the check assigns the global `{instruction.argval}`, but it runs on a validator "
                "and can change nothing here"
            )
        if instruction.opname == "LOAD_GLOBAL":
            names.append(instruction.argval)
    return names


def _is_library(module_name: str) -> bool:
    is_own = module_name == "__main__" or is_own_module(module_name)
    return not is_own and not re.match(r"frlm(_|\.|$)", module_name)


def _submodules(module: ModuleType, user: CodeType) -> Iterator[str]:
    """Such as `urllib.parse`, which importing `urllib` does not load."""
    for name in sorted({name for code in nested(user) for name in code.co_names}):
        part = vars(module).get(name)
        if isinstance(part, ModuleType) and part.__name__ == f"{module.__name__}.{name}":
            yield part.__name__
            yield from _submodules(part, user)


def _origin(value: object) -> tuple[str, str] | None:
    """The module and the name under which a library's function or class can be imported."""
    module, name = getattr(type(value), "__module__", ""), None
    if callable(value):
        module, name = getattr(value, "__module__", module), getattr(value, "__name__", None)
    if not (isinstance(module, str) and isinstance(name, str) and _is_library(module)):
        return None
    found = getattr(sys.modules.get(module), name, None)
    # A program's `datetime` and `date` are stand-ins that derive from the real ones.
    return (module, name) if found is value or getattr(value, "__base__", 0) is found else None


def _literal(value: object) -> str:
    """Raises a TypeError that holds the name of the type that has no literal."""
    kind = _PLAIN_TYPES.get(type(value), type(value))
    if isinstance(value, str) and kind.__module__.startswith("frlm"):  # a fragment
        kind = str
    if isinstance(value, float) and kind is float and not math.isfinite(value):
        return f"float('{value}')"
    if value is None or kind in (bool, int, float, str, bytes, range):
        return repr(value)
    if isinstance(value, re.Pattern):
        return f"__import__('re').compile({value.pattern!r}, {value.flags})"
    if isinstance(value, dict) and kind is dict:
        return "{" + ", ".join(f"{_literal(k)}: {_literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple) and kind in (list, tuple):
        items = "".join(f"{_literal(item)}, " for item in value)
        return f"[{items}]" if kind is list else f"({items})"
    if isinstance(value, set | frozenset) and kind in (set, frozenset):
        items = "{" + ", ".join(sorted(map(_literal, value)) or ["*()"]) + "}"
        return items if kind is set else f"frozenset({items})"
    raise TypeError(kind.__name__)
