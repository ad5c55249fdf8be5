"""Runs that bisection needs, beside plain binary search and plain ddmin; and how often it names a wrong culprit.

The programs are simulated. The baselines repeat trials and confirm their answers by the same rule as gpudiag.
"""

from statistics import mean

from benchmarks.measure import show
from benchmarks.simulated import FAILURES, Program, named
from gpudiag.bisect.trial import Trial

SEEDS, SIMULATIONS, FLAKY_RATE = 100, 1000, 0.3


def binary_search(program):
    """Halves the run, then confirms that the launch found fails and that skipping it cures the run."""
    judge, low, high = program.recorded(), 0, len(program.launches) - 1
    while low < high:
        middle = (low + high) // 2
        fails = judge.outcome(Trial(stop=(program.launches[middle],))) == "bad"
        low, high = (low, middle) if fails else (middle + 1, high)
    control = Trial(stop=(program.launches[low],))
    assert judge.confirm(control.skipping(control.stop), control).outcome == "good"
    return program.launches[low]


def ddmin(program):
    """Zeller and Hildebrandt's algorithm over the kernels, with no trial repeated needlessly."""
    judge, kept, parts = program.recorded(), program.kernels, 2

    def keeping(kernels):
        return Trial().skipping(set(program.kernels) - set(kernels))

    while len(kept) > 1:
        subsets = [kept[len(kept) * part // parts : len(kept) * (part + 1) // parts] for part in range(parts)]
        complements = [[kernel for kernel in kept if kernel not in subset] for subset in subsets]
        if smaller := next((each for each in subsets if judge.outcome(keeping(each)) == "bad"), None):
            kept, parts = smaller, 2
        elif smaller := next((each for each in complements if judge.outcome(keeping(each)) == "bad"), None):
            kept, parts = smaller, max(parts - 1, 2)
        elif parts < len(kept):
            parts = min(2 * parts, len(kept))
        else:
            break
    for kernel in kept:
        assert judge.confirm(keeping(set(kept) - {kernel}), keeping(kept)).outcome == "good"
    return kept


def runs_of(make, solve, seeds=SEEDS):
    runs = []
    for program in map(make, range(seeds)):
        assert solve(program), "a wrong answer"
        runs.append(program.runs)
    return runs


def spread(runs):
    return f"{mean(runs):.1f} runs (most {max(runs)})"


def one_among_many(seed, in_flight=True, provable=True):
    program = Program(seed, dispatches=10_000, kernels=50, provable=provable)
    if in_flight and program.position not in program.suspects:
        program.suspects.append(program.position)
    return program


def one_dispatch():
    def ours(program):
        return named(program.bisect("dispatch")) == program.truth()

    plain = spread(runs_of(one_among_many, lambda program: binary_search(program) == program.culprit))
    runs = runs_of(one_among_many, ours)
    show("1 dispatch of 10,000, with the recording", spread(runs), f"binary search: {plain}", "3", max(runs) <= 3)
    runs = runs_of(lambda seed: one_among_many(seed, provable=False), ours)
    show("the same, where no run proves it", spread(runs), f"binary search: {plain}")


def producer_and_consumer():
    def make(seed):
        return Program(seed, dispatches=1000, kernels=200, producers=1)

    plain = runs_of(make, lambda program: set(ddmin(program)) == {program.culprit.kernel, *program.producers})
    runs = runs_of(make, lambda program: named(program.bisect("kernels")) == program.truth())
    met = mean(runs) <= mean(plain) / 2
    show("producer and consumer among 200 kernels", spread(runs), f"ddmin: {spread(plain)}", "half", met)


def flaky(make, size, simulations=SIMULATIONS):
    """How many simulations named something wrong, how many gave the full answer, and their runs."""
    wrong, solved, runs = 0, 0, []
    for seed in range(simulations):
        program = make(seed, FLAKY_RATE)
        answer = named(program.bisect())
        wrong += not answer <= program.truth()
        solved += answer <= program.truth() and len(answer) == size
        runs.append(program.runs)
    return wrong, solved, runs


def main():
    one_dispatch()
    producer_and_consumer()
    for name, (make, size) in FAILURES.items():
        wrong, solved, runs = flaky(make, size)
        ours = f"{wrong} wrong and {solved} fully solved of {SIMULATIONS:,}; {spread(runs)}"
        show(f"{name}, failing {FLAKY_RATE:.0%} of the time", ours, "", "under 1% wrong", wrong < SIMULATIONS / 100)


if __name__ == "__main__":
    main()
