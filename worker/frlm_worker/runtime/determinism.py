"""Seeds a program's randomness and records its clock, so that a replay runs the same way.

The program has an `__import__` of its own, which hands it stand-ins for `time` and `datetime`.
Libraries and the runtime import the real ones, so their readings are never recorded.
"""

import builtins
import datetime
import importlib
import random
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

MAX_CLOCK_READINGS = 100_000


class Clock:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._given: deque[float] = deque()
        self._offsets_s: dict[str, float] = {}
        self.readings: list[float] = []

    def start_cell(self, given: Iterable[float]) -> None:
        with self._lock:
            self._given, self.readings = deque(given), []

    def read(self, name: str) -> float:
        """`name` is "time", "monotonic" or "perf_counter"."""
        with self._lock:
            now: float = getattr(time, name)()
            if self._given:
                reading = self._given.popleft()
                if name != "time":  # these go on from the record, so that they never run backwards
                    self._offsets_s[name] = reading - now
            else:
                reading = now + self._offsets_s.get(name, 0.0)
            if len(self.readings) < MAX_CLOCK_READINGS:
                self.readings.append(reading)
            return reading


def program_builtins(seed: int, clock: Clock) -> dict[str, object]:
    random.seed(seed)
    stand_ins = {time: _time_module(clock), datetime: _datetime_module(clock)}
    numpy_seeded = False

    def program_import(*args: Any, **kwargs: Any) -> ModuleType:
        nonlocal numpy_seeded
        module = builtins.__import__(*args, **kwargs)
        if not numpy_seeded and "numpy" in sys.modules:
            numpy_seeded = True
            importlib.import_module("numpy.random").seed(seed % 2**32)
        return stand_ins.get(module, module)

    # `site` adds `exit` and `quit`, and a sandbox may start without it.
    return {**vars(builtins), "__import__": program_import, "exit": sys.exit, "quit": sys.exit}


def _time_module(clock: Clock) -> ModuleType:
    def readers(name: str) -> dict[str, Callable[[], float]]:
        return {name: lambda: clock.read(name), f"{name}_ns": lambda: int(clock.read(name) * 1e9)}

    return _module_like(time, **readers("time"), **readers("monotonic"), **readers("perf_counter"))


def _datetime_module(clock: Clock) -> ModuleType:
    def now(cls: type[datetime.datetime], tz: datetime.tzinfo | None = None) -> datetime.datetime:
        return cls.fromtimestamp(clock.read("time"), tz)

    def utcnow(cls: type[datetime.datetime]) -> datetime.datetime:
        return now(cls, datetime.UTC).replace(tzinfo=None)

    def today(cls: type[datetime.date]) -> datetime.date:
        return cls.fromtimestamp(clock.read("time"))

    return _module_like(
        datetime,
        date=_class_like(datetime.date, today=today),
        datetime=_class_like(datetime.datetime, now=now, utcnow=utcnow, today=today),
    )


def _module_like(real: ModuleType, **changes: object) -> ModuleType:
    module = ModuleType(real.__name__)
    vars(module).update(vars(real), **changes)
    return module


def _class_like(real: Any, **class_methods: Callable[..., object]) -> type:
    """A class that makes and recognises real instances, so that libraries see nothing unusual."""

    class Like(type):
        def __call__(cls, *args: object, **kwargs: object) -> Any:
            return real(*args, **kwargs) if cls is like else super().__call__(*args, **kwargs)

        def __instancecheck__(cls, instance: object) -> bool:
            return issubclass(type(instance), cls)

        def __subclasscheck__(cls, other: type) -> bool:
            return issubclass(other, real) if cls is like else super().__subclasscheck__(other)

    members = {name: classmethod(method) for name, method in class_methods.items()}
    like = Like(real.__name__, (real,), {**members, "__module__": real.__module__})
    return like
