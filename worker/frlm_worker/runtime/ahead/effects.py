"""What some statements might have done, had they run. It is read from their source."""

import ast
import builtins
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from frlm_protocol.functions import function_names

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
LOOPS = (ast.For, ast.AsyncFor, ast.While)
_ENDINGS = frozenset({"FINAL", "FINAL_VAR", "exit", "quit"})
_LEAVE_ARGUMENTS_ALONE = frozenset(
    [*dir(builtins), *function_names(reserved=True), *function_names(reserved=False)]
) - {"next", "setattr"}
# Any method is taken to change its object if nothing uses its result. These do so in any case.
_CHANGING_METHODS = frozenset(
    {"append", "add", "extend", "insert", "update", "setdefault", "pop", "popleft", "popitem"}
)


@dataclass
class Effects:
    bound: set[str] = field(default_factory=set)  # names
    declared_global: set[str] = field(default_factory=set)
    attributes: list[ast.Attribute] = field(default_factory=list)  # that are assigned
    changed: list[ast.expr] = field(default_factory=list)  # objects
    called: set[str] = field(default_factory=set)  # functions and methods, by name
    # Ways out of the statements.
    breaks: bool = False
    continues: bool = False
    returns: bool = False
    raises: bool = False
    ends: bool = False  # the whole program
    yields: bool = False


def effects_of(statements: Iterable[ast.AST]) -> Effects:
    effects = Effects()
    for statement in statements:
        for node, in_loop in _walk(statement, in_loop=False):
            _note(node, effects)
            effects.breaks |= isinstance(node, ast.Break) and not in_loop
            effects.continues |= isinstance(node, ast.Continue) and not in_loop
    return effects


def holders(expression: ast.expr) -> list[ast.expr]:
    """`a.b[k]`, `a.b` and `a`, for `a.b[k].c()`. None of them makes a call."""
    found: list[ast.expr] = []
    while True:
        if not any(isinstance(node, ast.Call | ast.NamedExpr) for node in ast.walk(expression)):
            found.append(expression)
        if isinstance(expression, ast.Attribute | ast.Subscript):
            expression = expression.value
        elif isinstance(expression, ast.Call) and isinstance(expression.func, ast.Attribute):
            expression = expression.func.value
        else:
            return found if isinstance(expression, ast.Name) else []


def ends_program(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and name_of(node.func) in _ENDINGS


def name_of(function: ast.expr) -> str:
    return getattr(function, "id", None) or getattr(function, "attr", "")


def _note(node: ast.AST, effects: Effects) -> None:
    match node:
        case ast.Name(name, ast.Store()) | ast.MatchAs(name=str(name)):
            effects.bound.add(name)
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            effects.bound.add(name)
        case ast.Global(names):
            effects.declared_global.update(names)
        case ast.Attribute(ctx=ast.Store()):
            effects.attributes.append(node)
        case ast.Subscript(container, _, ast.Store() | ast.Del()):
            effects.changed.append(container)
        case ast.Expr(ast.Call(ast.Attribute(owner, method), arguments)):
            effects.changed += [owner] if method in _CHANGING_METHODS else [owner, *arguments[:1]]
        case ast.Expr(ast.Call(ast.Name(name), arguments)) if name not in _LEAVE_ARGUMENTS_ALONE:
            effects.changed += arguments
        case ast.Call(function):
            effects.called.add(name_of(function))
            effects.ends |= ends_program(node)
            if isinstance(function, ast.Attribute) and function.attr in _CHANGING_METHODS:
                effects.changed.append(function.value)
        case ast.Return():
            effects.returns = True
        case ast.Raise():
            effects.raises = True
        case ast.Yield() | ast.YieldFrom():
            effects.yields = True


def _walk(node: ast.AST, *, in_loop: bool) -> Iterator[tuple[ast.AST, bool]]:
    """The nodes of one scope, each with whether it is in the body of a loop among them."""
    yield node, in_loop
    if isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.Lambda)):
        return
    body = node.body if isinstance(node, LOOPS) else []
    own_variable = node.target if isinstance(node, ast.comprehension) else None
    for child in ast.iter_child_nodes(node):
        if child is not own_variable:
            yield from _walk(child, in_loop=in_loop or child in body)
