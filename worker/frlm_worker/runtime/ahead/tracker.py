"""What a rewritten program calls, to keep track of what is unknown.

`rewriting` names these methods in strings, so search there for their callers.
"""

import builtins
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any, NoReturn

from frlm_worker.runtime.ahead.effects import Effects, holders, name_of
from frlm_worker.runtime.ahead.unknown import UNKNOWN, Needed, is_about_unknown
from frlm_worker.runtime.modules import is_own_module
from frlm_worker.runtime.watchdog import CellEnded

NAME = "__ahead__"  # the built-in by which the program reaches it
# A loop whose exit is unknown may never end. It is given up after this many turns that ask nothing.
MAX_IDLE_TURNS = 10_000
_OF_A_CONTAINER = ("__setitem__", "add", "write", "__next__")


class Tracker:
    unknown = UNKNOWN

    def __init__(self, namespace: dict[str, Any], on_doubt: Callable[[], None]) -> None:
        """`on_doubt` is told once that the program may never get as far as the scout now is."""
        self.functions: dict[str, Effects] = {}  # the program's own, by name
        self.spoiled: dict[int, object] = {}  # by id, objects that may not be as they should be
        self.needs = 0  # times that an unknown value stopped some code
        self._namespaces = [namespace]
        self._on_doubt = on_doubt
        self._answers = self._dropped = self._idle_turns = 0
        self._in_doubt = self._maybe_kept = False
        self._left: set[int] = set()  # loops that have been seen to end early
        self._passed: set[int] = set()  # loops that may have ended early just now

    def install(self) -> None:
        self._namespaces[0]["__builtins__"][NAME] = self
        setattr(builtins, NAME, self)  # so that a check function is not taken to use a global

    def answer(self) -> Any:
        """The result of a sub-query that has none yet."""
        self._answers, self._idle_turns = self._answers + 1, 0
        return UNKNOWN

    # Expressions.

    def attempt(self, expression: Callable[[], object]) -> object:
        dropped = self._dropped
        try:
            value = expression()
        except self.caught():
            return UNKNOWN
        return UNKNOWN if dropped != self._dropped or id(value) in self.spoiled else value

    def caught(self) -> tuple[type[BaseException], ...]:
        """For an `except` clause, which then catches only what an unknown value caused."""
        if not is_about_unknown():
            return ()
        self.needs += 1
        return (BaseException,)

    def read(self, value: object) -> object:
        return UNKNOWN if id(value) in self.spoiled else value

    def known(self, value: object) -> object:
        if value is UNKNOWN:
            raise Needed
        return value

    # Comprehensions. One that may have too many or too few items makes its `attempt` unknown.

    def items(self, iterable: object) -> object:
        self._dropped += iterable is UNKNOWN
        return (UNKNOWN,) if iterable is UNKNOWN else iterable

    def keeps(self, condition: object, is_last: bool) -> bool:
        if condition is not UNKNOWN:
            return bool(condition)
        self._dropped += 1
        self._maybe_kept = is_last
        return is_last

    def is_maybe_kept(self) -> bool:
        maybe, self._maybe_kept = self._maybe_kept, False
        return maybe

    def as_dict(self, pairs: list[Any]) -> dict[object, object]:
        return dict(pairs)

    def eager(self, items: Iterable[object], may_end_early: bool) -> Iterator[object]:
        """For a consumer that will give up at the first unknown item: the rest are made first."""
        answers, iterator = self._answers, iter(items)
        for item in iterator:
            if answers != self._answers:
                if may_end_early:
                    self._doubt()
                yield from [item, *iterator]
                return
            yield item

    def best(self, choose: Any, *given: Any, key: Any, **options: object) -> object:
        """`max` or `min`, with every key made before any two are compared."""
        if choose not in (max, min) or key is None:
            return choose(*given, key=key, **options)
        items = list(given[0] if len(given) == 1 else given)
        keys = iter([key(item) for item in items])
        return choose(items, key=lambda _: next(keys), **options)

    # Statements that were skipped.

    def spoil(self, *holders: Callable[[], object]) -> None:
        """An object has perhaps changed, and so have the containers that hold it."""
        for index, holder in enumerate(holders):
            with suppress(Exception, Needed):
                kind = type(value := holder())
                is_own = not index and _is_programs(kind)
                if is_own or any(hasattr(kind, name) for name in _OF_A_CONTAINER):
                    self.spoiled[id(value)] = value

    def blank(self, owner: Callable[[], object], attribute: str) -> None:
        with suppress(Exception, Needed):
            if _is_programs(kind := type(value := owner())) or kind is SimpleNamespace:
                setattr(value, attribute, UNKNOWN)
            else:
                self.spoil(owner)

    def skipped_calls(self, *names: str) -> None:
        """Forgets the globals that these functions, or those that they call, may change."""
        pending, seen = list(names), set(names)
        while pending:
            if effects := self.functions.get(pending.pop()):
                self._forget_globals(effects)
                pending += effects.called - seen
                seen |= effects.called

    def _forget_globals(self, effects: Effects) -> None:
        """In each of the program's modules, since a function is known only by its name."""
        owners = [
            each[-1] for each in map(holders, [*effects.changed, *effects.attributes]) if each
        ]
        changed = {name_of(each) for each in owners} - effects.bound
        for namespace in self._namespaces:
            for name in effects.bound & effects.declared_global:
                namespace[name] = UNKNOWN
            for name in changed & namespace.keys():
                self.spoil(partial(namespace.get, name))

    def add_module(self, namespace: dict[str, Any]) -> None:
        self._namespaces.append(namespace)

    def unchanged(self, needs: int) -> None:
        if needs != self.needs:
            raise Needed

    def stop(self) -> NoReturn:
        raise CellEnded

    # Loops.

    def leaving(self, *loops: int) -> None:
        self._left.update(loops)

    def goes_on(self, loop: int) -> bool:
        """Whether to assume that a loop does not end here, where it might.

        One that has ended early before, such as a retry for each item, is likely to do so again.
        """
        self._idle_turns += 1
        if loop in self._left or self._idle_turns > MAX_IDLE_TURNS:
            return False
        self._passed.add(loop)
        self._doubt()
        return True

    def after(self, loop: int) -> None:
        if loop in self._passed:
            self._passed.remove(loop)
            raise Needed

    def _doubt(self) -> None:
        if not self._in_doubt:
            self._in_doubt = True
            self._on_doubt()


def _is_programs(kind: type) -> bool:
    return kind.__module__ == "__main__" or is_own_module(kind.__module__)
