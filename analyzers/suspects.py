"""Which dispatches could have been running when something went wrong, and how far that singles one out."""

from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

from gpudiag.analyzers.evidence import Evidence
from gpudiag.analyzers.verdict import Confidence, Launch
from gpudiag.analyzers.wording import command_line
from gpudiag.capture.events import Failure
from gpudiag.capture.layout import DispatchFlag
from gpudiag.capture.records import Dispatch
from gpudiag.capture.run import Run

MOST_CANDIDATES = 32
# No ring is larger, so hardware has taken every packet older than these.
_MOST_IN_FLIGHT = 1 << 17
_MOST_NAMED_IN_A_COMMAND = 3
_CLEARLY_CLOSER = 2  # times


class Suspect(NamedTuple):
    dispatch: Dispatch
    reason: str = ""
    distance: int = 0  # orders those that fit in the same way


def in_flight(evidence: Evidence, queue: int, at: Failure | None) -> list[Dispatch]:
    """Oldest first, and none from behind a fence or an announcement that had not been passed."""
    size = evidence.process.queues[queue].size if queue in evidence.process.queues else 0
    dispatches = list(islice(evidence.process.unfinished(queue, at), 2 * size or _MOST_IN_FLIGHT))[::-1]
    fences = (index + 1 for index, dispatch in enumerate(dispatches) if is_fenced(dispatch))
    return [dispatch for dispatch in dispatches[: next(fences, None)] if _was_reached(evidence, dispatch)]


def _was_reached(evidence: Evidence, dispatch: Dispatch) -> bool:
    queue = evidence.process.queues[dispatch.queue]
    return not dispatch.has(DispatchFlag.ANNOUNCED) or dispatch.packet_index < queue.read_index


def in_flight_on(evidence: Evidence, at: Failure | None, gpu: int = -1, queue: int = 0) -> list[Dispatch]:
    """On one queue, one GPU or all, nearest to hardware's read index first. That index is only a hint."""
    queues = {
        entry.id: entry
        for entry in evidence.process.queues.values()
        if queue in (0, entry.id) and (gpu < 0 or entry.gpu in (-1, gpu))
    }
    found = [dispatch for number in queues for dispatch in in_flight(evidence, number, at)]
    return sorted(found, key=lambda d: (abs(d.packet_index - queues[d.queue].read_index + 0.25), d.number))


def is_fenced(dispatch: Dispatch) -> bool:
    return dispatch.has(DispatchFlag.SERIALIZED) or dispatch.has(DispatchFlag.FENCED)


def blame(
    evidence: Evidence, at: Failure | None, best: list[Suspect], others: Iterable[Suspect] = (), proved: bool = False
) -> dict[str, Any]:
    """The verdict's dispatch, candidates and confidence. Several kernels that fit equally well name none."""

    def launch(suspect: Suspect) -> Launch:
        found = evidence.launch(suspect.dispatch, at)
        found.reason = suspect.reason
        return found

    launches = [launch(suspect) for suspect in _shown([*best, *others])]
    close = {suspect.dispatch.kernel for suspect in best if suspect.distance <= _CLEARLY_CLOSER * best[0].distance}
    if len(close) != 1:
        return {"candidates": launches, "confidence": "candidates" if launches else "unknown"}
    confidence: Confidence = "candidates" if len(best) > 1 else "proved" if proved else "likely"
    return {"dispatch": launches[0], "candidates": [] if proved else launches[1:], "confidence": confidence}


def _shown(suspects: list[Suspect]) -> list[Suspect]:
    """The likeliest, in order, but hundreds of launches of one kernel must not crowd out every other."""
    firsts = {suspect.dispatch.kernel: index for index, suspect in reversed(list(enumerate(suspects)))}
    kept = dict.fromkeys(
        [*sorted(firsts.values())[: MOST_CANDIDATES // 2], *range(min(len(suspects), MOST_CANDIDATES))]
    )
    return [suspects[index] for index in sorted(islice(kept, MOST_CANDIDATES))]


def twins_note(best: list[Suspect], blamed: dict[str, Any]) -> list[str]:
    """Says so when the launch on show stands for others that fit just as well."""
    twins = sum((s.dispatch.kernel, s.distance) == (best[0].dispatch.kernel, best[0].distance) for s in best)
    if twins < 2 or "dispatch" not in blamed:
        return []
    return [f"{twins:,} launches of this kernel fit equally well, so the arguments shown may not be the culprit's."]


def proof_step(evidence: Evidence, best: list[Suspect], others: Iterable[Suspect] = (), run: Run | None = None) -> str:
    """Serialising leaves one dispatch in flight at a time. Where that has been done, skipping settles it."""
    run, nvidia = run or evidence.run, evidence.process.identity.vendor == "nvidia"
    serialised = all(suspect.dispatch.has(DispatchFlag.SERIALIZED) for suspect in best)
    if serialised or (nvidia and any(suspect.dispatch.has(DispatchFlag.IN_GRAPH) for suspect in best)):
        return f"To find the dispatch, run: {command_line(run, 'bisect')}"
    # With the less likely ones too, the run also settles it if the guess was wrong.
    selectors = (_selector(evidence, suspects) for suspects in ([*best, *others], best))
    return f"To prove it, run: {command_line(run, 'run', '--serialize', next(filter(None, selectors), '*'))}"


def _selector(evidence: Evidence, suspects: list[Suspect]) -> str:
    """Of their kernels on every rank, since another may fail first next time. Nothing if that would be unwieldy."""
    numbers = dict.fromkeys(suspect.dispatch.kernel for suspect in suspects)
    kernels = list(dict.fromkeys(map(evidence.kernel_glob, numbers)))
    selector = ",".join(kernels)
    return selector if all(kernels) and len(kernels) <= _MOST_NAMED_IN_A_COMMAND and len(selector) <= 120 else ""
