"""The ballot against a twin that asks everyone and counts afterwards."""

from collections import Counter
from itertools import product
from operator import eq

import pytest

from frlm_conductor.trust.ballot import Ballot


def naive_winner(needed, votes):
    counts = Counter(vote for vote in votes if vote)
    return next((vote for vote, count in counts.items() if count >= needed), None)


def is_decided(needed, votes, left):
    counts = Counter(vote for vote in votes if vote)
    return not needed - left <= max(counts.values(), default=0) < needed


def hold(needed, votes, agree=eq):
    """Gives the winner, and how many votes were asked for. None abstains."""
    ballot, asked, heard = Ballot(needed, len(votes), agree), 0, 0
    while not ballot.winners and not ballot.lost:
        asked += ballot.ask()
        assert heard < asked, "it waits for a vote that it never asked for"
        vote, heard = votes[heard], heard + 1
        ballot.cast(vote) if vote else ballot.abstain()
    return next((ballot.votes[index] for index in ballot.winners), None), asked, heard


@pytest.mark.parametrize(("needed", "most"), [(1, 1), (2, 2), (2, 3), (3, 4), (3, 5), (4, 6)])
def test_it_ends_as_its_twin_does_as_soon_as_that_is_certain(needed, most):
    for votes in product(["x", "y", "z", None], repeat=most):
        winner, asked, heard = hold(needed, votes)
        assert winner == naive_winner(needed, votes)
        assert heard == next(n for n in range(most + 1) if is_decided(needed, votes[:n], most - n))
        assert asked == heard if winner else asked <= most


def test_similarity_does_not_chain():
    def near(a, b):
        return abs(a - b) <= 1

    assert hold(4, [1, 2, 3, 4], near)[0] is None


def test_a_seeded_vote_takes_one_place():
    ballot = Ballot(2, 3, eq)
    ballot.seed("x")
    assert ballot.ask() == 1
    ballot.cast("y")
    assert ballot.ask() == 1
    ballot.cast("z")
    assert ballot.lost
