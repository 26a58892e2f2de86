"""BARGAIN's and LOTUS's cascades, on the students' guesses that `benchmarks.bulk` gives it.

Both aim, with 95% confidence, at 95% of the whole table. LOTUS has targets only for a yes-or-no
filter: recall 0.8 and precision 0.85 of the rarer label, which on SMS allow about as many mistakes.
It samples from all rows, and each of its sample sizes is reported.
"""

import json
import logging
import sys
from collections import defaultdict

import numpy as np
from BARGAIN import BARGAIN_A, Oracle, Proxy
from lotus.sem_ops import cascade_utils
from lotus.types import CascadeArgs

FIDELITY, RISK = 0.95, 0.05
logging.disable(logging.INFO)


def bargain(case, guesses, margins, labels):
    class Student(Proxy):
        def proxy_func(self, row):
            return guesses[row], margins[row]

    class Model(Oracle):
        def oracle_func(self, row, guess):
            return guess == labels[row], labels[row]

    target = 1 - (1 - FIDELITY) * case["rows"] / len(labels)
    cascade = BARGAIN_A(
        Student(False), Model(False), target, RISK, verbose=False, seed=case["seed"]
    )
    # Its own labels are not used: it sorts the records, and then looks them up by their old places.
    _, asked = cascade.process(range(len(labels)), return_oracle_usage=True)
    return np.where(asked, labels, guesses), np.array(asked)


def lotus(case, guesses, margins, labels, share):
    arguments = CascadeArgs(
        recall_target=0.8,
        precision_target=0.85,
        failure_probability=RISK,
        sampling_percentage=share,
        cascade_IS_max_sample_range=len(labels),
        cascade_IS_random_seed=case["seed"],
    )
    chances = 1 / (1 + np.exp(np.where(guesses == 1, -margins, margins)))
    scores = np.array(cascade_utils.calibrate_llm_logprobs(list(chances), arguments))
    rows, factors = cascade_utils.importance_sampling(list(scores), arguments)
    (high, low), _ = cascade_utils.learn_cascade_thresholds(
        list(scores[rows]), list(labels[rows] == 1), factors[rows], arguments
    )
    asked = (low < scores) & (scores < high)
    asked[rows] = True
    return np.where(asked, labels, scores >= high), asked


runs = defaultdict(list)
for case in json.load(sys.stdin):
    arrays = [np.array(case[name]) for name in ("guesses", "margins", "labels")]
    found = {"BARGAIN": bargain(case, *arrays)}
    if arrays[2].max() == 1:
        found |= {f"LOTUS at {s:.0%}": lotus(case, *arrays, s) for s in (0.02, 0.1)}
    for peer, (given, asked) in found.items():
        shares = 1 - np.array([(~asked).sum(), (given != arrays[2]).sum()]) / case["rows"]
        runs[peer, case["student"]].append(shares)
for (peer, student), shares in sorted(runs.items()):
    calls, fidelity = np.array(shares).T
    print(
        f"  {peer}, {student} student: calls {calls.mean():.1%}, fidelity {fidelity.mean():.1%}, "
        f"missed in {(fidelity < FIDELITY).sum()} of {len(shares)}"
    )
