"""A ballot: N of at most M votes must agree. It asks for N, and for more only when it must."""

from collections.abc import Callable
from typing import Generic, TypeVar

Vote = TypeVar("Vote")


class Ballot(Generic[Vote]):
    def __init__(self, needed: int, most: int, agree: Callable[[Vote, Vote], bool]) -> None:
        self.votes: list[Vote] = []
        self.needed, self.most = needed, most
        self._unasked = most
        self._open = 0
        self._agree = agree
        # Similarity is not transitive, so each vote has its own supporters, itself among them.
        self._support: list[set[int]] = []

    def ask(self) -> int:
        """How many more votes to ask for now. They count as asked."""
        more = 0 if self.lost else max(0, self.needed - self._best() - self._open)
        self._unasked -= more
        self._open += more
        return more

    def reopen(self, needed: int, most: int) -> None:
        """Keeps the votes that were cast, and gives up on those that are still out."""
        self.needed, self.most = needed, most
        self._open, self._unasked = 0, most - len(self.votes)

    def seed(self, vote: Vote) -> None:
        """A vote that was given before the ballot opened."""
        self._unasked -= 1
        self._open += 1
        self.cast(vote)

    def cast(self, vote: Vote) -> None:
        self._open -= 1
        self.votes.append(vote)
        last = len(self._support)
        self._support.append({last})
        for index, other in enumerate(self.votes[:-1]):
            if self._agree(other, vote):
                self.reconcile(index, last)

    def abstain(self) -> None:
        """A vote that was asked for will not come."""
        self._open -= 1

    def reconcile(self, first: int, second: int) -> None:
        self._support[first].add(second)
        self._support[second].add(first)

    def supporters(self, index: int) -> list[Vote]:
        return [self.votes[each] for each in sorted(self._support[index])]

    @property
    def winners(self) -> list[int]:
        return [index for index, each in enumerate(self._support) if len(each) >= self.needed]

    @property
    def lost(self) -> bool:
        return self._best() + self._open + self._unasked < self.needed

    def _best(self) -> int:
        return max(map(len, self._support), default=0)
