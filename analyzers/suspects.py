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

MOST_CANDIDATES = 32
# No ring is larger, so hardware has taken every packet older than these.
_MOST_IN_FLIGHT = 1 << 17
_MOST_NAMED_IN_A_COMMAND = 3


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

    launches = [launch(suspect) for suspect in [*best, *others][:MOST_CANDIDATES]]
    if len({suspect.dispatch.kernel for suspect in best if suspect.distance == best[0].distance}) != 1:
        return {"candidates": launches, "confidence": "candidates" if launches else "unknown"}
    confidence: Confidence = "candidates" if len(best) > 1 else "proved" if proved else "likely"
    return {"dispatch": launches[0], "candidates": [] if proved else launches[1:], "confidence": confidence}


def proof_step(evidence: Evidence, best: list[Suspect]) -> str:
    """Serialising leaves one dispatch in flight at a time. Where that has been done, skipping settles it."""
    if not best or any(suspect.dispatch.flags & (DispatchFlag.SERIALIZED | DispatchFlag.IN_GRAPH) for suspect in best):
        return f"To find the dispatch, run: {command_line(evidence.run, 'bisect')}"
    kernels = list(dict.fromkeys(evidence.selector(suspect.dispatch).partition("#")[0] for suspect in best))
    selector = ",".join(kernels) if len(kernels) <= _MOST_NAMED_IN_A_COMMAND and all(kernels) else "*"
    if len(selector) > 120:
        selector = "*"
    return f"To prove it, run: {command_line(evidence.run, 'run', '--serialize', selector)}"
