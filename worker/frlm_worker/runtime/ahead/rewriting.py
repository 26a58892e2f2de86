"""Rewrites a cell so that it runs on where an answer is unknown. With none, it does as before.

An expression that needs an unknown value is unknown. A statement that needs one, such as an `if`
on an answer, is skipped whole, and all that it might have changed becomes unknown. So no request
is made that depends on an answer. It assumes one thing: that a loop does not end early.
"""

import ast
import copy
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from frlm_worker.runtime.ahead.effects import (
    FUNCTIONS,
    LOOPS,
    Effects,
    effects_of,
    ends_program,
    holders,
    name_of,
)
from frlm_worker.runtime.ahead.tracker import NAME, Tracker

_NEVER_NEED = (ast.Import, ast.ImportFrom, ast.Global, ast.Nonlocal, ast.Pass, ast.Continue)
# In a lambda these would mean something else.
_OF_THEIR_SCOPE = (ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)
_READ_THEIR_SCOPE = frozenset({"super", "locals", "vars", "dir", "eval", "exec"})
_NOT_WORTH_A_LAMBDA = (ast.Name, ast.Constant, ast.Starred, ast.Slice, ast.Lambda, ast.GeneratorExp)
# Functions that take a generator, and would give up at its first unknown item.
_READ_ALL = frozenset({"Counter", "set", "frozenset", "dict", "update", "max", "min", "mean"})
_MAY_END_EARLY = frozenset({"any", "all", "next"})


@dataclass(frozen=True)
class _Place:
    """Where a statement stands in its function or cell."""

    loops: tuple[int, ...] = ()  # the innermost last
    rest: tuple[ast.stmt, ...] = ()  # what follows it in the innermost loop, or else the function
    is_generator: bool = False


class Rewriter:
    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._numbers = itertools.count()

    def rewrite(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        return [ast.fix_missing_locations(each) for each in self._block(statements, _Place())]

    def _block(self, statements: list[ast.stmt], place: _Place, then: str = "") -> list[ast.stmt]:
        """`then` is run after each statement."""
        block = []
        for index, statement in enumerate(statements):
            rest = (*statements[index + 1 :], *place.rest)
            block += [*self._guarded(statement, replace(place, rest=rest)), *_parse(then)]
        return block

    def _guarded(self, statement: ast.stmt, place: _Place) -> list[ast.stmt]:
        if isinstance(statement, (*FUNCTIONS, ast.ClassDef)):
            return [self._definition(statement)]
        if isinstance(statement, _NEVER_NEED):
            return [statement]
        body = self._statement(copy.copy(statement), place)
        leaves = isinstance(statement, ast.Return) or (
            isinstance(statement, ast.Expr) and ends_program(statement.value)
        )
        if place.loops and (leaves or isinstance(statement, ast.Break)):
            body[:0] = _parse(f"{NAME}.leaving(*{place.loops if leaves else place.loops[-1:]})")
        if isinstance(statement, ast.Break | ast.Raise):
            return body
        # An `if` has run its test, and only its branches are skipped.
        skipped = (
            statement.body + statement.orelse if isinstance(statement, ast.If) else [statement]
        )
        handler = _parse("\n".join(_in_place_of(skipped, place)) or "pass")
        return [ast.Try(body, [ast.ExceptHandler(_call("caught"), None, handler)], [], [])]

    def _definition(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> ast.stmt:
        node = copy.copy(node)
        if isinstance(node, ast.ClassDef):
            node.body = [
                self._definition(each) if isinstance(each, FUNCTIONS) else each
                for each in node.body
            ]
            return node
        effects = effects_of(node.body)
        effects.bound.update(each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg))
        self._tracker.functions[node.name] = effects
        docstring = node.body[: ast.get_docstring(node) is not None]
        place = _Place(is_generator=effects.yields)
        node.body = docstring + self._block(node.body[len(docstring) :], place)
        return node

    def _statement(self, node: ast.stmt, place: _Place) -> list[ast.stmt]:
        """Changes `node`, but none of the nodes under it."""
        if isinstance(node, LOOPS):
            return self._loop(node, place)
        match node:
            case ast.Try() | ast.TryStar():
                return self._try(node, place)
            case ast.If():
                node.test = _expression(node.test)
                node.body, node.orelse = (self._block(b, place) for b in (node.body, node.orelse))
            case ast.With() | ast.AsyncWith():
                node.items = [_Expressions().visit(copy.deepcopy(item)) for item in node.items]
                node.body = self._block(node.body, place)
            case ast.Match():
                node.subject = _call("known", _expression(node.subject))
                node.cases = [
                    ast.match_case(case.pattern, case.guard, self._block(case.body, place))
                    for case in node.cases
                ]
            case ast.Expr():
                # Not made unknown: a call that failed may have left its object half changed.
                node.value = _Expressions().visit(copy.deepcopy(node.value))
            case ast.Assign() | ast.AugAssign() | ast.AnnAssign() | ast.Return() if node.value:
                node.value = _expression(node.value)
        return [node]

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While, place: _Place) -> list[ast.stmt]:
        number = next(self._numbers)
        if not isinstance(node, ast.While):
            node.iter = _expression(node.iter)
        elif not node.orelse:  # so that an unknown test is an exit like any other
            exit = ast.If(ast.UnaryOp(ast.Not(), node.test), [ast.Break()], [])
            node.test, node.body = ast.Constant(True), [exit, *node.body]
        after = f"{NAME}.after({number})"
        node.body = self._block(node.body, replace(place, loops=(*place.loops, number), rest=()))
        node.orelse = _parse(after) + self._block(node.orelse, place)
        return [node, *_parse(after)]

    def _try(self, node: ast.Try | ast.TryStar, place: _Place) -> list[ast.stmt]:
        """Code that needed an unknown value might have raised, so the `try` is a branch on it."""
        caught = [each.type and name_of(each.type) for each in node.handlers]
        is_branch = any(name != "SubQueryError" for name in caught)
        needs = f"__needs_{next(self._numbers)}__"
        node.body = self._block(node.body, place, f"{NAME}.unchanged({needs})" * is_branch)
        node.orelse, node.finalbody = (self._block(b, place) for b in (node.orelse, node.finalbody))
        node.handlers = [
            ast.ExceptHandler(each.type, each.name, self._block(each.body, place))
            for each in node.handlers
        ]
        node.handlers.insert(0, ast.ExceptHandler(_call("caught"), None, [ast.Raise()]))
        return [*_parse(f"{needs} = {NAME}.needs"), node]


def _in_place_of(skipped: Sequence[ast.stmt], place: _Place) -> Iterator[str]:
    """The lines that run where these statements cannot."""
    effects = effects_of(skipped)
    leaves = effects.returns or effects.ends
    if effects.continues or (leaves and not place.loops):
        effects = replace(effects_of([*skipped, *place.rest]), continues=effects.continues)
    if place.loops and (effects.breaks or effects.returns or effects.ends or effects.raises):
        # Raised again, it reaches the handler of the whole loop.
        yield f"if not {NAME}.goes_on({place.loops[-1]}): raise"
    yield from _forgetting(effects)
    if effects.yields:
        yield f"yield {NAME}.unknown"
    if effects.continues:
        yield "continue"
    elif leaves and not place.loops:
        if effects.returns:
            yield "return" if place.is_generator else f"return {NAME}.unknown"
        else:
            yield f"{NAME}.stop()"


def _forgetting(effects: Effects) -> Iterator[str]:
    yield from (f"{name} = {NAME}.unknown" for name in sorted(effects.bound))
    changed = list(effects.changed)
    for each in effects.attributes:
        if holders(each.value)[:1] == [each.value]:
            yield f"{NAME}.blank(lambda: {ast.unparse(each.value)}, {each.attr!r})"
        else:
            changed.append(each.value)
    for target in changed:
        if lambdas := [f"lambda: {ast.unparse(holder)}" for holder in holders(target)]:
            yield f"{NAME}.spoil({', '.join(lambdas)})"
    if effects.called:
        yield f"{NAME}.skipped_calls(*{sorted(effects.called)})"


class _Expressions(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        if not isinstance(node.ctx, ast.Load):
            return node
        return ast.IfExp(_member("spoiled"), _call("read", node), node)

    def visit_Attribute(self, node: ast.Attribute | ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        return _call("read", node) if isinstance(node.ctx, ast.Load) else node

    visit_Subscript = visit_Attribute

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name, first = name_of(node.func), node.args[0] if node.args else None
        is_lazy = isinstance(first, ast.GeneratorExp) or (
            isinstance(first, ast.Call) and name_of(first.func) == "map"
        )
        if isinstance(node.func, ast.Attribute):
            self.generic_visit(node.func)
        elif not isinstance(node.func, ast.Name):
            node.func = self.visit(node.func)
        node.args = [self.attempt(each) for each in node.args]
        for keyword in node.keywords:
            keyword.value = self.attempt(keyword.value)
        if is_lazy and name in _READ_ALL | _MAY_END_EARLY:
            node.args[0] = _call("eager", node.args[0], ast.Constant(name in _MAY_END_EARLY))
        if name in ("max", "min") and any(each.arg == "key" for each in node.keywords):
            node.func, node.args = _member("best"), [node.func, *node.args]
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        if any(isinstance(each, ast.Is | ast.IsNot) for each in node.ops):
            node.left, *node.comparators = (
                _call("known", each) for each in (node.left, *node.comparators)
            )
        return node

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        node.body = self.attempt(node.body)
        return node

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        node.value = self.attempt(node.value)
        return node

    # So that an item which is unknown does not keep the next from being asked for.

    def visit_List(self, node: ast.List | ast.Tuple) -> ast.expr:
        if isinstance(node.ctx, ast.Load):
            node.elts = [self.attempt(each) for each in node.elts]
        return node

    visit_Tuple = visit_List

    def visit_Dict(self, node: ast.Dict) -> ast.expr:
        node.keys = [key and self.visit(key) for key in node.keys]
        node.values = [self.attempt(each) for each in node.values]
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        node.left, node.right = (
            self.attempt(each) if isinstance(each, ast.Call) else self.visit(each)
            for each in (node.left, node.right)
        )
        return node

    def visit_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> ast.expr:
        for each in node.generators:
            each.iter = _call("items", self.attempt(each.iter))
            if each.ifs:
                test = ast.BoolOp(ast.And(), each.ifs) if each.ifs[1:] else each.ifs[0]
                is_last = ast.Constant(each is node.generators[-1])
                each.ifs = [_call("keeps", self.attempt(test), is_last)]
        node.elt = self.attempt(node.elt)
        if node.generators[-1].ifs:
            node.elt = ast.IfExp(_call("is_maybe_kept"), _member("unknown"), node.elt)
        return node

    visit_GeneratorExp = visit_ListComp

    def visit_SetComp(self, node: ast.SetComp) -> ast.expr:
        items = self.visit(ast.ListComp(node.elt, node.generators))
        return ast.Set([ast.Starred(items, ast.Load())])

    def visit_DictComp(self, node: ast.DictComp) -> ast.expr:
        pair = ast.Tuple([node.key, node.value], ast.Load())
        return _call("as_dict", self.visit(ast.ListComp(pair, node.generators)))

    def attempt(self, node: ast.expr) -> ast.expr:
        """The expression, or else unknown if it needs a value that is."""
        is_bare = isinstance(node, _NOT_WORTH_A_LAMBDA) or any(map(_has_scope, ast.walk(node)))
        changed: ast.expr = self.visit(node)
        if is_bare:
            return changed
        return _call("attempt", ast.Lambda(ast.arguments([], [], None, [], [], None, []), changed))


def _has_scope(node: ast.AST) -> bool:
    if isinstance(node, ast.comprehension):
        return bool(node.is_async)
    return isinstance(node, _OF_THEIR_SCOPE) or getattr(node, "id", "") in _READ_THEIR_SCOPE


def _expression(node: ast.expr) -> ast.expr:
    return _Expressions().attempt(copy.deepcopy(node))


def _member(name: str) -> ast.expr:
    return ast.Attribute(ast.Name(NAME, ast.Load()), name, ast.Load())


def _call(method: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(_member(method), list(arguments), [])


def _parse(source: str) -> list[ast.stmt]:
    return ast.parse(source).body
