from random import Random

import pytest

from frlm_worker.pacing.allowance import Allowance


@pytest.mark.parametrize(("rpm", "tpm"), [(1, None), (90, None), (None, 5000), (30, 9000)])
def test_no_minute_is_over_the_cap_and_little_of_it_is_wasted(rpm, tpm):
    allowance, random, now, sent = Allowance(rpm, tpm), Random(0), 0.0, []
    for _ in range(400):
        tokens = random.randint(1, 500)
        while wait_s := allowance.wait_s(tokens, now):
            now += wait_s + 1e-6
        allowance.charge(tokens, now)
        sent.append((now, tokens))
    for start, _ in sent:
        minute = [tokens for at, tokens in sent if start <= at <= start + 60]
        assert len(minute) <= (rpm or 400)
        assert sum(minute) <= (tpm or 10**9)
    least_minutes = max(400 / (rpm or 400), sum(tokens for _, tokens in sent) / (tpm or 10**9))
    assert now < 1.15 * 60 * least_minutes


def test_tokens_that_a_call_did_not_use_come_back():
    allowance = Allowance(None, 1000)
    charge = allowance.charge(900, 0)
    assert allowance.wait_s(900, 1) == 60
    allowance.settle(charge, 50, 1)
    assert allowance.wait_s(900, 1) == 0
