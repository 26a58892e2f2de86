"""The actors of one role: starts them, drains them, and replaces those that end.

Its methods block on Ray, so trio calls them from a thread.
"""

import itertools
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import ray

from frlm.cluster.actor import ActorConfig, Node
from frlm.cluster.scaling import Scaler, is_working, needed
from frlm_protocol.control import WorkerStatus
from frlm_protocol.errors import FrlmError, Refused
from frlm_protocol.identity import NodeKey
from frlm_protocol.invites import InviteCode, invite_id
from frlm_protocol.runs import Options
from frlm_worker.agent import DRAIN_S

log = logging.getLogger("frlm.cluster")

RETRY_S = 10.0
_DRAIN_SLACK_S = 5.0


@dataclass
class _Actor:
    handle: Any
    serving: Any  # the reference to what `serve` gives
    drained_by: float | None = None


class ActorPool:
    def __init__(
        self, code: InviteCode, options: Options, scaler: Scaler, resources: Mapping[str, float]
    ) -> None:
        self.role = code.role
        self.operator = invite_id(code.secret)
        self._code = code
        self._options = options
        self._scaler = scaler
        # When an actor dies, Ray starts it again wherever there is room, and repeats `serve`.
        self._class = ray.remote(
            max_restarts=-1, max_task_retries=-1, max_concurrency=2, **resources
        )(Node)
        self._seed = NodeKey.generate()
        self._actors: dict[str, _Actor] = {}
        self._has_worked = False
        self._starts_from = -math.inf

    def __len__(self) -> int:
        return len(self._actors)

    def adjust(self, nodes: Sequence[WorkerStatus], anything_waits: bool, now: float) -> None:
        own = [node for node in nodes if node.operator == self.operator]
        working = {node.name: node.running for node in own if is_working(node)}
        self._has_worked |= bool(own)
        self.reap(now)
        staying = [name for name, actor in self._actors.items() if actor.drained_by is None]
        wanted = self._scaler.decide(needed(own, len(staying), anything_waits=anything_waits), now)
        # Those that do no work go first, then the least busy, then the newest.
        staying.sort(key=lambda name: -working.get(name, -1))
        for name in staying[wanted:]:
            if name in working:
                self._drain(name, now + DRAIN_S + _DRAIN_SLACK_S)
            else:
                self._remove(name)
        if now >= self._starts_from:
            # One that is draining still holds its place, and its share of the invite.
            room = self._scaler.bounds.most - len(self._actors)
            for _ in range(min(wanted - len(staying), room)):
                self._start()

    def drain_all(self, deadline: float) -> None:
        for name in self._actors:
            self._drain(name, deadline)

    def reap(self, now: float) -> None:
        """Raises what ended an actor, if starting another would not help."""
        serving = [actor.serving for actor in self._actors.values()]
        ended = ray.wait(serving, num_returns=len(serving), timeout=0)[0] if serving else []
        for name, actor in list(self._actors.items()):
            if actor.drained_by is not None:
                if actor.serving in ended:
                    self._remove(name)
                elif now >= actor.drained_by:
                    log.warning("%s did not drain in time; its jobs go to others", name)
                    self._remove(name)
            elif actor.serving in ended:
                error = _failure(actor)
                self._remove(name)
                if isinstance(error, Refused) or not self._has_worked:
                    raise FrlmError(f"{name} cannot serve: {error}")
                log.warning("%s failed, and is replaced in %g s: %s", name, RETRY_S, error)
                self._starts_from = now + RETRY_S

    def _start(self) -> None:
        # A name keeps its key and is used again, so `frlm status` has a row for each at most.
        names = (f"ray-{self.operator[:4]}-{number}" for number in itertools.count(1))
        name = next(name for name in names if name not in self._actors)
        config = ActorConfig(
            name, self._options, self._code.encode(), self._seed.derive(name).secret
        )
        handle = self._class.remote(config)
        self._actors[name] = _Actor(handle, handle.serve.remote())
        log.info("starting the %s %s", self.role, name)

    def _drain(self, name: str, deadline: float) -> None:
        log.info("draining the %s %s", self.role, name)
        self._actors[name].drained_by = deadline
        self._actors[name].handle.drain.remote()

    def _remove(self, name: str) -> None:
        ray.kill(self._actors.pop(name).handle)


def _failure(actor: _Actor) -> Exception:
    try:
        error: Exception = ray.get(actor.serving)
    except ray.exceptions.RayError as raised:
        # Its text is a traceback, whose last line has the cause.
        return FrlmError(str(raised).strip().rpartition("\n")[2])
    return error
