"""Reductions and scans whose steps were written for the other wavefront size."""

from gpudiag.analyzers.lint.findings import Hazard
from gpudiag.analyzers.lint.lanes import Shuffle, Shuffles

SHUFFLE = "ds_bpermute_b32"
FEWEST_STEPS = 5  # 16, 8, 4, 2, 1
# Other ways for a value to get from one half to the other.
BRIDGES = r"v_permlane(32|64)|ds_permute"
_STEPS = {1, 2, 4, 8, 16}


def shuffle_hazard(shuffles: Shuffles, lanes: int) -> Hazard | None:
    return _stops_at_32(shuffles) if lanes == 64 else _goes_past_32(shuffles)


def is_settled(found: list[Shuffle], lanes: int, total: int) -> bool:
    """Whether the code after these shuffles, of `total`, can no longer change the answer."""
    if lanes == 64 and _may_cross(found[-1]):
        return True
    return len(found) == total and not any(step.spans_64 for step in found if lanes == 64)


def _may_cross(step: Shuffle) -> bool:
    """A shuffle that cannot be followed may be the missing step, so it silences the rule."""
    return step.pattern == "unknown" or step.distance >= 32


def _stops_at_32(shuffles: Shuffles) -> Hazard | None:
    if any(map(_may_cross, shuffles.found)):
        return None
    for pattern in ("down", "xor", "up"):
        steps = {step.distance: step for step in shuffles.found if step.pattern == pattern and step.spans_64}
        if steps.keys() >= _STEPS:
            what = f"shuffles {pattern} by 1 to 16 across a 64-lane wavefront, with no step of 32"
            if shuffles.has_two_leaders:
                return Hazard(
                    "shuffle-stops-at-32",
                    "note",
                    f"{what}; it does take a result from each half, which is right if nothing else uses warpSize",
                    steps[16].address,
                )
            return Hazard("shuffle-stops-at-32", "warning", f"{what}, so its halves never meet", steps[16].address)
    return None


def _goes_past_32(shuffles: Shuffles) -> Hazard | None:
    idle = [step for step in shuffles.found if step.pattern == "itself"]
    if not idle or not {step.distance for step in shuffles.found} >= _STEPS:
        return None
    what = "a step meant for 64 lanes makes each of this wavefront's 32 read itself, so a sum counts its values twice"
    return Hazard("shuffle-past-32", "warning", what, idle[0].address)
