"""Takes a cheat's unchecked answers back from a sandbox, which asks for them again."""

from collections import OrderedDict
from functools import partial

from frlm_conductor.nodes.hosts import HostedSandbox
from frlm_conductor.runs.shared import Shared
from frlm_protocol import sessions

# Older unchecked results cannot be taken back from the sandbox, and are reported as suspect.
MAX_RETRACTABLE = 100_000


class Retractions:
    def __init__(self, shared: Shared, sandbox: HostedSandbox) -> None:
        self._shared = shared
        self._sandbox = sandbox
        # Both by call id: the operator whose word the answer rests on, and the call's place.
        self._unchecked: OrderedDict[int, tuple[str, str]] = OrderedDict()
        self._retracted: dict[int, tuple[str, str]] = {}
        shared.services.on_conviction.append(self._retract)

    def close(self) -> None:
        self._shared.services.on_conviction.remove(self._retract)

    def note(self, call_id: int, place: str, operator: str | None) -> None:
        if operator:
            self._shared.unchecked[operator] += 1
            self._unchecked[call_id] = operator, place
            if len(self._unchecked) > MAX_RETRACTABLE:
                self._unchecked.popitem(last=False)

    def take_place(self, call: sessions.Call) -> str | None:
        """A call that is asked again takes the place of the first, and so does its answer."""
        if call.replaces is None or call.replaces not in self._retracted:
            return None
        operator, place = self._retracted.pop(call.replaces)
        self._shared.unchecked[operator] -= 1
        return place

    def _retract(self, cheat: str) -> None:
        ids = [call_id for call_id, (operator, _) in self._unchecked.items() if operator == cheat]
        self._retracted.update({call_id: self._unchecked.pop(call_id) for call_id in ids})
        # Some of these results are still on their way to the disk, and must get there first.
        if ids:
            self._shared.journal.when_durable(partial(self._sandbox.post, sessions.Retract(ids)))
