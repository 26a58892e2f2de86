"""A model as a worker serves it: a backend, behind its slots and its allowance."""

from msgspec import Struct
from msgspec.structs import replace

from frlm_protocol import work
from frlm_protocol.calls import Failure, Kind, Outcome, estimate_tokens
from frlm_protocol.money import Price
from frlm_worker.models.backend import Backend
from frlm_worker.pacing.allowance import Allowance, Charge
from frlm_worker.pacing.concurrency import Concurrency, TimedCall

# While calls are running, a refund of tokens may end a wait at any moment.
_REFUND_WAIT_S = 0.25
_MAX_STANDBY = 64


class Admitted(Struct):
    call: TimedCall
    charge: Charge | None


class Model:
    def __init__(
        self,
        backend: Backend,
        slots: int | None = None,
        root: bool = False,
        allowance: Allowance | None = None,
        max_job_tokens: int | None = None,
    ) -> None:
        self.backend = backend
        self.concurrency = Concurrency(slots or backend.info.slots)
        self._slots = slots
        self._root = root
        self._allowance = allowance
        # A job that is larger than a whole minute's tokens could never be sent.
        bounds = (backend.info.window_tokens, max_job_tokens, allowance and allowance.tpm)
        self._info = replace(backend.info, window_tokens=min(each for each in bounds if each))

    def for_checks(self) -> "Model":
        """The same backend and allowance, behind slots of their own, and for no root turns."""
        return Model(self.backend, self._slots, False, self._allowance, self._info.window_tokens)

    def served(self, now: float, price: Price | None = None) -> work.Served:
        slots = self.concurrency.slots
        if self._allowance:
            # One slot stays open: declining the job that takes it tells the conductor when to ask.
            slots = min(slots, self.concurrency.running + max(1, self._allowance.room(slots, now)))
        standby = 0 if self._allowance else min(slots, _MAX_STANDBY)
        return work.Served(self._info, slots, self._root, standby, price)

    @property
    def is_full(self) -> bool:
        return self.concurrency.running >= self.concurrency.slots

    def admit(self, job: work.Assign, now: float) -> Admitted | Failure:
        """A job over the allowance goes back to wait in the conductor, where its clock stops."""
        charge = None
        if allowance := self._allowance:
            tokens = estimate_tokens(job.request.size_bytes()) + job.max_tokens
            if wait_s := allowance.wait_s(tokens, now):
                if allowance.tpm and self.concurrency.running:
                    wait_s = min(wait_s, _REFUND_WAIT_S)
                return Failure(Kind.DECLINED, "waiting for --rpm or --tpm", retry_after_s=wait_s)
            charge = allowance.charge(tokens, now)
        return Admitted(self.concurrency.start(now), charge)

    def finish(self, admitted: Admitted, outcome: Outcome | None, now: float) -> None:
        """The outcome is None for a job that was recalled, which keeps its whole charge."""
        self.concurrency.finish(admitted.call, outcome, now)
        if self._allowance and admitted.charge and outcome:
            used = outcome.usage.input_tokens + outcome.usage.output_tokens
            self._allowance.settle(admitted.charge, used, now)
