"""Runs in which the records show no GPU failure: clean ones, stopped ones, and those never recorded."""

from gpudiag.analyzers.evidence import Evidence
from gpudiag.analyzers.hang import describe_activity, stuck_queues
from gpudiag.analyzers.verdict import Verdict
from gpudiag.analyzers.wording import name_signal, sentence
from gpudiag.capture.directory import Capture
from gpudiag.capture.events import Notice
from gpudiag.capture.layout import ProcessState
from gpudiag.capture.process import Process
from gpudiag.capture.progress import busy_queues
from gpudiag.capture.run import Run
from gpudiag.text import counted


def explain_not_recorded(capture: Capture) -> Verdict:
    run, obstacles = capture.run, capture.run.obstacles
    if run.cut_short:
        reason, advice = run.cut_short, "This is a fault in gpudiag, not in the program: please report it."
    elif any(process.identity.vendor == "nvidia" for process in capture.processes):
        reason = "CUDA was loaded but never started, or CUPTI is taken by a tool inside the command"
        advice = "Check that the program reaches the GPU, and run it without a profiler, sanitizer or debugger."
    elif capture.processes:
        reason = "a GPU runtime was loaded but never started, or did not load the probe"
        advice = "Check that the program reaches the GPU, and that it does not overwrite HSA_TOOLS_LIB."
    else:
        reason = "no process started a GPU runtime with gpudiag's variables set"
        advice = "If a container or a launcher clears the environment, put `gpudiag run` inside it."
    notices = [notice.text for process in capture.processes for notice in process.events_of(Notice)]
    # The CUDA probe knows why it could not attach.
    if told := next((text for text in [*obstacles, *notices] if text.startswith("CUPTI")), None):
        reason, _, remedy = told.partition(": ")
        advice, obstacles, notices = sentence(remedy), [], []
    return Verdict(
        kind="not-recorded",
        confidence="unknown",
        summary=sentence(f"nothing was recorded: {reason}"),
        next_step="Run `gpudiag doctor`." if obstacles or notices else advice,
        evidence=[*map(sentence, obstacles), *dict.fromkeys(notices), *map(sentence, _how_it_ended(run))],
        virtual=run.virtual is not None,
    )


def explain_cut_short(evidence: Evidence, reason: str) -> Verdict:
    return evidence.verdict(
        kind="not-recorded",
        confidence="unknown",
        summary=sentence(f"the run was cut short by gpudiag, not by the program: {reason}"),
        next_step="Run it on a real GPU, or with the virtual GPU's execute=no.",
    )


def explain_no_failure(evidence: Evidence, processes: list[Process]) -> Verdict:
    """`evidence` is of the process that speaks for the rest."""
    run = evidence.run
    count = counted(sum(process.header.dispatches for process in processes), "dispatch", "dispatches")
    across = f" across {len(processes):,} processes" if len(processes) > 1 else ""
    verdict = evidence.verdict(
        kind="none", confidence="proved", summary=f"No GPU error in {count}{across}.", next_step="Nothing to fix."
    )
    busiest = next((process for process in processes if busy_queues(process)), evidence.process)
    if any(process.header.state == ProcessState.WRITE_FAILED for process in processes):
        verdict.kind, verdict.confidence = "not-recorded", "unknown"
        verdict.summary = f"Recording stopped after {count}, so what came later is unknown."
        verdict.next_step = "Make room on the capture's disk, or choose another with -o."
    elif run.was_stopped or (run.status or 0) < 0:
        verdict.evidence = [sentence(f"{ending}; {describe_activity(busiest)}") for ending in _how_it_ended(run)]
        verdict.confidence = "likely"
        verdict.next_step = "Give it longer." if busy_queues(busiest) else "Look at what the host code was doing."
        if stuck := stuck_queues(Evidence(busiest, evidence.capture)):
            verdict.evidence += stuck[:3]
            verdict.next_step = "Check whether that kernel can end; if it can, give it longer."
        elif run.outcome == "exited":
            verdict.next_step = (
                "Find what sent the signal: see dmesg for the out-of-memory killer, or the scheduler's log."
            )
    elif run.status:
        verdict.evidence = [sentence(ending) for ending in _how_it_ended(run)]
        verdict.next_step = "Look at the program's own messages: its failure is not one that the GPU reported."
    elif run.status is None and any(process.header.state == ProcessState.RECORDING for process in processes):
        verdict.confidence = "likely"
        verdict.evidence = ["A process is still running, or ended without exiting normally."]
        verdict.next_step = "Run `gpudiag report` again once it has ended."
    if any(process.header.state == ProcessState.STOPPED for process in processes):
        verdict.evidence.append("GPUDIAG_STOP_AFTER ended it early.")
    return verdict


def _how_it_ended(run: Run) -> list[str]:
    if run.outcome == "timeout":
        return ["the time limit ended it"]
    if run.outcome == "interrupted":
        return ["it was interrupted"]
    if not run.status:
        return []
    return [f"it was killed by {name_signal(-run.status)}" if run.status < 0 else f"it exited with status {run.status}"]
