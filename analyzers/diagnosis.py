"""From a capture to its one verdict."""

import shlex
from collections import defaultdict

from gpudiag.analyzers.caveats import process_caveats, run_caveats
from gpudiag.analyzers.evidence import Evidence
from gpudiag.analyzers.first_cause import Findings
from gpudiag.analyzers.memory_fault import pool_note
from gpudiag.analyzers.no_failure import explain_cut_short, explain_no_failure, explain_not_recorded
from gpudiag.analyzers.output import verdict_from_output
from gpudiag.analyzers.ruled_out import ruled_out
from gpudiag.analyzers.verdict import Verdict
from gpudiag.analyzers.wording import is_runtimes_own, name_failure, name_process
from gpudiag.capture.directory import Capture
from gpudiag.capture.events import FailedCall
from gpudiag.capture.manifest import KEPT_VERDICT_FILE
from gpudiag.capture.process import Process
from gpudiag.text import listed

_MOST_ECHOES = 5
_MOST_NAMED = 8


def diagnose(capture: Capture) -> Verdict:
    """The first cause of the run's failure, with the failures of its other processes folded under it."""
    if kept := kept_verdict(capture):
        return kept
    verdict = _diagnose(capture)
    verdict.notes += run_caveats(capture)
    return verdict


def kept_verdict(capture: Capture) -> Verdict | None:
    """One that was reached with more than the capture holds, such as the code that a bundle leaves out."""
    if not capture.file(KEPT_VERDICT_FILE):
        return None
    return capture.read_json(
        KEPT_VERDICT_FILE, Verdict, Verdict(kind="none", confidence="unknown", summary="", next_step="")
    )


def diagnose_process(evidence: Evidence) -> Verdict:
    found = Findings(evidence)
    verdict = found.first_cause() or explain_no_failure(evidence, [evidence.process])
    verdict.notes += found.set_aside(verdict)
    return _completed(evidence, verdict)


def findings(evidence: Evidence) -> list[Verdict]:
    """Every failure of a process that is neither an echo nor expected, in order of time."""
    return [_completed(evidence, verdict) for verdict in Findings(evidence).every_failure()]


def _diagnose(capture: Capture) -> Verdict:
    recorded = [Evidence(process, capture) for process in capture.processes if _was_recorded(process)]
    if not recorded:
        return explain_not_recorded(capture)
    if capture.run.cut_short:
        return explain_cut_short(recorded[0], capture.run.cut_short)
    verdicts = [(evidence, diagnose_process(evidence)) for evidence in recorded]
    if failed := [(evidence, verdict) for evidence, verdict in verdicts if verdict.failed]:
        # A call that its process outlived ended nothing. Peers wait for a failed rank, and so may hang first.
        failed.sort(
            key=lambda pair: (_outlived(*pair), pair[1].kind == "hang", pair[0].process.wall_time(pair[1].time))
        )
        (evidence, first), others = failed[0], failed[1:]
        first.echoes += _folded(first, [other for one, other in others if not _outlived(one, other)])
        first.notes += _folded(first, [other for one, other in others if _outlived(one, other)])
        return (first.status == "SIGABRT" and verdict_from_output(evidence)) or _with_wave_dump(capture, first)
    evidence, own = max(verdicts, key=lambda pair: pair[0].process.header.dispatches)
    verdict = verdict_from_output(evidence) or explain_no_failure(evidence, [e.process for e in recorded])
    verdict.notes = own.notes
    return verdict


def _outlived(evidence: Evidence, verdict: Verdict) -> bool:
    dispatches = evidence.process.dispatches
    of_a_call = bool(verdict.call or (verdict.dispatch and verdict.dispatch.number is None))
    went_on = evidence.ended_well or (len(dispatches) > 0 and dispatches[-1].time > verdict.time)
    return of_a_call and went_on and not verdict.echoes


def _was_recorded(process: Process) -> bool:
    """A runtime that never started can still have refused a call."""
    return bool(process.header.attached or process.events_of(FailedCall))


def _completed(evidence: Evidence, verdict: Verdict) -> Verdict:
    if (launch := verdict.dispatch) and verdict.confidence in ("proved", "likely"):
        dispatch = evidence.process.dispatches.numbered(launch.number or 0)
        gpu = evidence.process.gpu_of(dispatch) if dispatch else evidence.process.gpu_numbered(-1)
        verdict.ruled_out = ruled_out(evidence, launch, gpu, verdict.status)
        told = [verdict.summary.lower(), *map(str.lower, verdict.evidence)]
        untold = [g for g in launch.limits if g.broken and not any(g.text.lower() in text for text in told)]
        verdict.evidence += [f"Also, {gauge.text}." for gauge in untold]
        if dispatch and not verdict.stack and "--serialize" not in verdict.next_step:
            verdict.notes.append(f"To see where it was launched, add --stacks {shlex.quote(launch.selector)}.")
    if verdict.dispatch and is_runtimes_own(verdict.dispatch.symbol):
        verdict.evidence.append("This is HIP's own kernel for hipMemset or hipMemcpy: check that call's arguments.")
    pools = pool_note(evidence) if verdict.kind in ("memory-fault", "out-of-memory") else []
    verdict.notes = list(dict.fromkeys(verdict.notes + pools + process_caveats(evidence)))
    return verdict


def _folded(first: Verdict, others: list[Verdict]) -> list[str]:
    groups = defaultdict(list)
    for other in others:
        groups[other.signature].append(other)
    lines = []
    for signature, alike in list(groups.items())[:_MOST_ECHOES]:
        alike.sort(key=lambda verdict: (verdict.process and verdict.process.rank) or 0)
        names = [name_process(verdict.process) for verdict in alike]
        names[_MOST_NAMED:] = [f"{len(names) - _MOST_NAMED:,} more"] * (len(names) > _MOST_NAMED)
        what = "the same failure" if signature == first.signature else name_failure(alike[0])
        lines.append(f"{listed(names)}: {what}.")
    return lines


def _with_wave_dump(capture: Capture, verdict: Verdict) -> Verdict:
    if "wave_" in capture.output and verdict.instruction is None:
        from gpudiag.analyzers.logs.extract import add_wave_dump

        add_wave_dump(verdict, capture.output)
    return verdict
