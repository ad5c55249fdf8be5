import random

import pytest

from gpudiag.bisect.judge import Judge, luck
from gpudiag.bisect.trial import Failure, Observation, Term, Trial

FAULT = Failure("memory-fault", symbols=frozenset({"gather", "scale"}))
CONTROL, CHANGED = Trial(), Trial(skip=(Term("gather"),))


@pytest.mark.parametrize(
    ("seen", "outcome"),
    [
        (Observation(), "good"),
        (Observation(Failure("memory-fault", symbols=frozenset({"gather"}))), "bad"),
        (Observation(Failure("memory-fault")), "bad"),
        (Observation(Failure("memory-fault", symbols=frozenset({"scatter"}))), "inconclusive"),
        (Observation(Failure("hang", symbols=frozenset({"gather"}))), "inconclusive"),
        (Observation(Failure("exit", "status 1")), "inconclusive"),
        (Observation(problem="nothing was recorded"), "inconclusive"),
    ],
)
def test_a_trial_is_bad_only_if_it_fails_the_same_way(seen, outcome):
    assert Judge(lambda *_: seen, FAULT).outcome(CHANGED) == outcome


@pytest.mark.parametrize(("passes", "bad", "good"), [(1, 1, 0), (3, 3, 0), (2, 2, 5), (10, 4, 9)])
def test_luck_agrees_with_numerical_integration(passes, bad, good):
    rates = [(step + 0.5) / 2000 for step in range(2000)] + [1.0] * 2000
    weights = [rate**bad * (1 - rate) ** good for rate in rates]
    expected = sum(weight * (1 - rate) ** passes for weight, rate in zip(weights, rates, strict=True)) / sum(weights)
    assert luck(passes, bad, good) == pytest.approx(expected, rel=1e-3)


def judge_of(seed, control_rate, changed_rate, jobs=1):
    rng = random.Random(seed)
    rates = {CONTROL: control_rate, CHANGED: changed_rate}
    return Judge(lambda trial, _: Observation(FAULT if rng.random() < rates[trial] else None), FAULT, jobs, 100)


@pytest.mark.parametrize("rate", [0.1, 0.3, 0.6, 0.9])
def test_a_change_that_does_nothing_is_hardly_ever_confirmed(rate):
    outcomes = [judge_of(seed, rate, rate).confirm(CHANGED, CONTROL).outcome for seed in range(2000)]
    assert outcomes.count("good") < 20


def test_rarer_failures_take_more_repeats():
    passes = []
    for rate in (1.0, 0.3, 0.1):
        judge = judge_of(1, rate, 0)
        assert judge.confirm(CHANGED, CONTROL).confidence > 0.99
        passes.append(judge.tallies[CHANGED].good)
    assert passes == sorted(set(passes))


@pytest.mark.parametrize("jobs", [1, 4])
def test_nothing_is_confirmed_against_a_control_that_never_fails(jobs):
    assert judge_of(0, 0, 0, jobs).confirm(CHANGED, CONTROL).outcome == "inconclusive"
