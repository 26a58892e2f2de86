"""Tells a value that a root's code took from the text from one that the root made up.

It follows names from statement to statement, without running anything. It is there to catch a
model that guesses, not one that sets out to deceive, so in doubt a value comes from the text.
"""

import ast
from collections.abc import Iterable
from typing import NamedTuple

_ENDINGS = frozenset({"FINAL", "FINAL_VAR"})
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Grounds(NamedTuple):
    showing_lines: frozenset[int] = frozenset()  # what these print may come from the text
    computes_final: bool = False  # so may its final value


class Grounding:
    def __init__(self, readers: Iterable[str], predefined: Iterable[str]) -> None:
        """`readers` are the predefined names that give some of the text."""
        self._readers = frozenset(readers)
        self._neutral = frozenset(predefined)
        self._derived: set[str] = set()
        self._endings = set(_ENDINGS)  # with the functions that call one

    def follow(self, cell: ast.Module) -> Grounds:
        shows = set[int]()
        computes = has_ended_if_found = False
        for statement in cell.body:
            nodes = list(ast.walk(statement))
            used = {name for node in nodes for name in _used(node)}
            is_derived = not (used.isdisjoint(self._derived) and used.isdisjoint(self._readers))
            if is_derived:
                shows.update(range(statement.lineno, (statement.end_lineno or 0) + 1))
                self._derived.update(name for node in nodes for name in self._changed(node))
            elif isinstance(statement, ast.Assign):
                self._derived -= {
                    each.id for each in statement.targets if isinstance(each, ast.Name)
                }
            if used.isdisjoint(self._endings):
                continue
            if isinstance(statement, _DEFINITIONS):
                self._endings.add(statement.name)
            elif isinstance(statement, ast.Expr):  # the cell goes no further
                return Grounds(frozenset(shows), is_derived or has_ended_if_found)
            else:
                computes = has_ended_if_found = computes or is_derived
        return Grounds(frozenset(shows), computes or "answer" in self._derived)

    def _changed(self, node: ast.AST) -> list[str]:
        """The names that it binds, or whose values it may change."""
        match node:
            case ast.Name(name, ast.Store()) | ast.FunctionDef(name) | ast.ClassDef(name):
                return [name]
            case ast.Subscript(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
                return _owner(node)
            case ast.Expr(ast.Call(ast.Attribute() as method)):
                return _owner(method)
            case ast.Expr(ast.Call(ast.Name(function), given)) if function not in self._neutral:
                return [name for each in given for name in _owner(each)]
        return []


def _used(node: ast.AST) -> list[str]:
    match node:
        case ast.Name(name, ast.Load()) | ast.AugAssign(ast.Name(name)):
            return [name]
        case ast.Call(ast.Name("FINAL_VAR"), [ast.Constant(str(name))]):
            return [name]
    return []


def _owner(node: ast.AST) -> list[str]:
    """`counts` for `counts[key].append`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return [node.id] if isinstance(node, ast.Name) else []
