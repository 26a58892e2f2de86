"""All operators' reputations, and what follows from evidence: quarantine, dispute or release.

An *arbiter* is a validator or a trusted worker. A *stranger* is any other operator. Each method
that takes evidence gives the operators whose answers may now be trusted more, or less.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence

from msgspec import Struct

from frlm_conductor.scheduling.reputation import Evidence, Reputation

# Rare lies are proved only beside an operator that passed this many audits with the same model,
# and failed next to none. Where every operator fails some, that is how honest runtimes differ.
REFERENCE_AUDITS = 100
_REFERENCE_FAILURE_SHARE = 0.01
ACCUSERS_NEEDED = 2  # one stranger's word against another's proves nothing


class _Audits(Struct):
    made: int = 0
    failed: int = 0


class Reputations:
    def __init__(self, records: dict[str, Reputation] | None = None) -> None:
        self.records = records or {}
        # By model and operator: audits by an arbiter with that same model, since the last restart.
        self._audits: defaultdict[str, dict[str, _Audits]] = defaultdict(dict)

    def of(self, operator: str, *, trusted: bool = False) -> Reputation:
        if operator not in self.records:
            self.records[operator] = Reputation(trusted=trusted)
        return self.records[operator]

    def is_quarantined(self, operator: str) -> bool:
        return operator in self.records and bool(self.records[operator].quarantined)

    def objection(self, operators: Sequence[str]) -> str | None:
        """Why an answer that rests on these operators' word cannot be relied on, if it cannot."""
        records = [self.records.get(operator) for operator in operators]
        for operator, record in zip(operators, records, strict=True):
            if record and record.quarantined:
                return f"the operator {operator} is quarantined"
        opponents = [record.disputed_with if record else [] for record in records]
        if not (operators and all(opponents)):
            return None
        if any(opponent in operators for some in opponents for opponent in some):
            return None  # both sides gave this answer
        return (
            f"the operators {operators[0]} and {opponents[0][0]} keep contradicting each other. "
            "To settle who is right, add a validator, a --trusted worker or another operator "
            "with the same model, or `frlm revoke` one of them"
        )

    def note_ruling(
        self, operator: str, model: str | None, evidence: Evidence, passed: bool, why: str
    ) -> list[str]:
        """An arbiter's finding. `model` is set if the arbiter has the operator's own model."""
        record = self.of(operator)
        proved = record.note_audit(evidence, passed)
        if model:
            audits = self._audits[model].setdefault(operator, _Audits())
            audits.made += 1
            audits.failed += not passed
            proved |= record.note_drift(passed) and self._others_never_fail(operator, model)
        if not proved:
            return self._end_cleared_dispute(operator)
        record.accusers = []  # so that it stays in quarantine, whatever becomes of them
        return self._quarantine(operator, why)

    def note_vote(
        self, operator: str, strangers: Collection[str], evidence: Evidence, passed: bool
    ) -> list[str]:
        """Those strangers gave the same answer as the operator, or else outvoted it."""
        record = self.of(operator)
        proved = record.note_audit(evidence, passed)
        if passed:
            for stranger in strangers:
                record.note_witness(stranger)
        else:
            record.accusers = sorted({*record.accusers, *strangers})
        if not proved:
            return self._end_cleared_dispute(operator)
        return self._quarantine(operator, "other operators outvoted it")

    def note_contradiction(
        self, operator: str, opponents: Collection[str], evidence: Evidence
    ) -> list[str]:
        """They contradicted the operator, and nobody could settle it."""
        record = self.of(operator)
        if not record.note_contradiction(evidence) or set(opponents) <= set(record.disputed_with):
            return []
        record.disputed_with = sorted({*record.disputed_with, *opponents})
        return [operator]

    def forget_word_of(self, operator: str) -> list[str]:
        """It is quarantined or revoked, so it vouches for nobody and disputes with nobody."""
        changed = []
        for audits in self._audits.values():
            audits.pop(operator, None)
        for other, record in self.records.items():
            record.audits = max(record.awaiting, record.audits - record.witnesses.pop(operator, 0))
            if operator in record.disputed_with:
                record.disputed_with.remove(operator)
                record.doubt *= bool(record.disputed_with)
                changed.append(other)
        return changed

    def _quarantine(self, operator: str, why: str) -> list[str]:
        self.records[operator].quarantine(f"it failed too many audits; in the last, {why}")
        return [operator, *self.forget_word_of(operator), *self._release_victims_of(operator)]

    def _release_victims_of(self, liar: str) -> list[str]:
        released = []
        for operator, record in self.records.items():
            if liar in record.accusers:
                record.accusers.remove(liar)
                if len(record.accusers) < ACCUSERS_NEEDED:
                    record.release()
                    released.append(operator)
        return released

    def _end_cleared_dispute(self, operator: str) -> list[str]:
        record = self.records[operator]
        if record.doubt or not record.disputed_with:
            return []
        record.disputed_with = []
        return [operator]

    def _others_never_fail(self, suspect: str, model: str) -> bool:
        """While that is not known, the likeliest other operator is audited until it is."""
        others = {name: each for name, each in self._audits[model].items() if name != suspect}
        clean = {
            name: each.made
            for name, each in others.items()
            if each.failed <= _REFERENCE_FAILURE_SHARE * each.made
        }
        if not clean:
            if others:
                self.records[suspect].drift = 0.0
            return False
        reference = max(clean, key=clean.__getitem__)
        self.records[reference].owed = max(0, REFERENCE_AUDITS - clean[reference])
        return clean[reference] >= REFERENCE_AUDITS
