"""A run's counts of its calls, which its progress shows and its limits read."""

from collections import defaultdict
from dataclasses import dataclass, field


@dataclass(slots=True)
class Portion:
    """What one session has added to the tally."""

    done: int = 0
    failed: int = 0
    cancelled: int = 0  # admitted, but the journal will not answer them
    turns: int = 0


@dataclass
class Tally:
    asked: int = 0  # sub-queries, with those of a batch that the sandbox still holds back
    admitted: int = 0  # those that count towards --max-calls
    done: int = 0
    failed: int = 0
    cached: int = 0
    turns: int = 0
    portions: defaultdict[str, Portion] = field(default_factory=lambda: defaultdict(Portion))

    def take_back(self, path: str) -> None:
        """Uncounts a session that has no call open, and its children, before it starts over."""
        for each in [each for each in self.portions if f"{each}/".startswith(f"{path}/")]:
            portion = self.portions.pop(each)
            self.asked -= portion.done
            self.done -= portion.done
            self.failed -= portion.failed
            self.admitted -= portion.cancelled
            self.turns -= portion.turns
