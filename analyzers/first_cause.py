"""Weighs the failures of one process: which came first, which are its echoes, and which were meant to happen."""

import re
import signal
from collections import defaultdict
from functools import cached_property

from msgspec.structs import replace

from gpudiag.analyzers.device_assert import with_assertion
from gpudiag.analyzers.evidence import Evidence
from gpudiag.analyzers.expected import Expectations
from gpudiag.analyzers.fault_address import PAGE_SIZE
from gpudiag.analyzers.hang import explain_hang, explain_reset
from gpudiag.analyzers.host_call import ONE_CALL, explain_call, overrun_by, ran_out_of_memory, size_asked
from gpudiag.analyzers.host_crash import explain_crash, fatal_signal
from gpudiag.analyzers.memory_fault import explain_fault
from gpudiag.analyzers.no_code import explain_missing_code
from gpudiag.analyzers.placement import pointers_in
from gpudiag.analyzers.queue_error import explain_queue_error
from gpudiag.analyzers.refused_launch import arguments_known, buffers_of, explain_refusal, reaching
from gpudiag.analyzers.statuses import HSA_MEMORY_FAULT, comes_from_gpu, status_of
from gpudiag.analyzers.verdict import Launch, Verdict
from gpudiag.analyzers.wording import name_failure
from gpudiag.capture.events import FailedCall, GpuError, GpuException, MemoryFault, QueueError
from gpudiag.capture.layout import ProcessState
from gpudiag.capture.progress import stall_of
from gpudiag.text import counted

_WEIGHED_OF_A_KIND = 8
_MOST_WEIGHED = 256
_MOST_SET_ASIDE = 3
_ALL_ONE = ("out-of-memory", "no-code-for-gpu")  # whichever call meets them
_NEAR_NULL = 64 << 20
_THROUGH_A_POINTER = 1 << 20
_WATCHDOGS_PATIENCE = 5_000_000_000  # RCCL's and others end a process whose GPU is stuck
_OUT_OF_MEMORY = re.compile("out of memory|OutOfMemory|RESOURCE_EXHAUSTED", re.IGNORECASE)


class Findings:
    """The failures of one process, as verdicts."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._expected = Expectations(evidence)
        failures = evidence.process.failures
        errors = [failure for failure in failures if isinstance(failure, GpuError)]
        if any(isinstance(error, MemoryFault) for error in errors):  # a queue's callback may report it too, bare
            errors = [e for e in errors if not (isinstance(e, QueueError) and e.status == HSA_MEMORY_FAULT)]
        # Evidence that memcheck adds comes just before the runtime's own report of the same fault.
        self.errors = [explain_error(evidence, error) for error in errors[:1]]
        self._later_errors = len(errors) - 1 - any(isinstance(e, MemoryFault) and e.site for e in errors)
        self._crash = None if errors else fatal_signal(evidence)
        self.ending = self._ending()
        until = errors[0].time if errors else self._crash.time if self._crash else float("inf")
        calls = [failure for failure in failures if isinstance(failure, FailedCall) and failure.time <= until]
        self.calls = [(call, _explain_failed_call(evidence, call)) for call in _worth_weighing(calls, bool(errors))]

    def every_failure(self) -> list[Verdict]:
        """In order of time, without echoes and expected failures. A test runner can hold several in one process."""
        first = self.first_cause()
        found = [verdict for verdict in [*self._lost, *self.errors] if verdict is not first]
        return sorted([*found, first] if first else found, key=lambda verdict: verdict.time)

    def first_cause(self) -> Verdict | None:
        outcome = next(iter(self.errors), self.ending)
        cause = self._call_behind(outcome) if outcome else self._call_on_its_own()
        if cause and outcome:
            return _with_echo(cause, outcome)
        if outcome and self._later_errors > 0:
            outcome.echoes = [f"{counted(self._later_errors, 'more GPU error')} followed."]
        return cause or outcome

    def set_aside(self, cause: Verdict | None) -> list[str]:
        """The failed calls that were not taken for the cause. Those of the runtime's own making are left unsaid."""
        others = {
            verdict.signature: verdict
            for call, verdict in reversed(self.calls)
            if not (cause and (verdict.signature == cause.signature or verdict.kind == cause.kind in _ALL_ONE))
            and (call.api != "hsa" or not (self._evidence.ended_well or self._was_passed_on(call)))
        }
        lost = {verdict.signature for verdict in self._lost}
        shown = sorted(others.values(), key=lambda verdict: (verdict.signature not in lost, verdict.time))
        echoes = " ".join(cause.echoes) if cause else ""
        return [_gone_past(verdict) for verdict in shown[:_MOST_SET_ASIDE] if name_failure(verdict) not in echoes]

    @cached_property
    def _unexpected(self) -> list[tuple[FailedCall, Verdict]]:
        return [
            (call, verdict)
            for call, verdict in self.calls
            if not self._expected.was_expected(call, verdict.dispatch) or self._was_last_word(call, verdict)
        ]

    def _was_last_word(self, call: FailedCall, verdict: Verdict) -> bool:
        """A program that launches nothing more, names the error and fails had not expected it."""
        evidence = self._evidence
        last = verdict.dispatch is not None and call.dispatches == evidence.process.header.dispatches
        return last and (evidence.exit_status or 0) > 0 and _is_named(call, verdict, evidence.output)

    @cached_property
    def _lost(self) -> list[Verdict]:
        """Work that was never done, however the program ended. An empty grid may have had none, so those come last."""
        lost = [verdict for call, verdict in self._unexpected if verdict.dispatch or overrun_by(self._evidence, call)]
        return sorted(lost, key=lambda verdict: 0 in ((verdict.dispatch and verdict.dispatch.grid) or ()))

    def _failed_allocation(self, outcome: Verdict) -> Verdict | None:
        """The one whose null pointer was then used."""
        for call, verdict in reversed(self._unexpected):
            if verdict.kind == "out-of-memory" and call.time < outcome.time:
                return _with_echo(replace(verdict, confidence="likely"), outcome)
        return None

    def _was_passed_on(self, call: FailedCall) -> bool:
        """HIP failed in its turn, and that is the call that the program knows."""
        return any(
            other.api != "hsa" and other.thread == call.thread and 0 <= other.time - call.time < ONE_CALL
            for other, _ in self.calls
        )

    def _ending(self) -> Verdict | None:
        evidence = self._evidence
        stopped = evidence.run.was_stopped
        if self._crash:
            crash = explain_crash(evidence, self._crash)
            told_to_stop = 0 < evidence.run.stop_time < self._crash.time
            gave_up = self._crash.number == signal.SIGABRT and stall_of(evidence.process) >= _WATCHDOGS_PATIENCE
            if (told_to_stop or gave_up) and (hang := explain_hang(evidence)):
                return _with_echo(hang, crash)
            return crash
        cut_off = evidence.process.header.state == ProcessState.RECORDING and not evidence.ended_well
        return explain_hang(evidence) if not self.errors and (stopped or cut_off) else None

    def _call_behind(self, outcome: Verdict) -> Verdict | None:
        if outcome.kind == "host-crash":
            return self._call_on_its_own()
        if not self._unexpected or (outcome.dispatch and outcome.dispatch.state == "refused"):
            return None  # a packet's shape does not come from a buffer
        at_null = outcome.address is not None and outcome.address < _NEAR_NULL and _was_given_null(outcome)
        if at_null and (allocation := self._failed_allocation(outcome)):
            return allocation
        if _went_through_bad_argument(outcome):  # nor does an argument
            return None
        passed_on = reaching(self._evidence, outcome)
        for call, verdict in self._unexpected:
            unwritten = self._left_unwritten(call, verdict.dispatch)
            if unwritten is None or any(passed_on.get(buffer, 0) > call.dispatches for buffer in unwritten):
                return verdict
        return None

    def _left_unwritten(self, call: FailedCall, launch: Launch | None) -> set[int] | None:
        """The buffers that a failed call may have been meant to fill. None for any at all."""
        if launch:
            if not launch.kernel or 0 in (launch.grid or ()):
                return set()
            return buffers_of(launch) if arguments_known(launch) else None
        target = call.arguments.get("dst") if size_asked(call) else None
        held = self._evidence.process.allocations.holding(target, call.time) if isinstance(target, int) else None
        return {held.number} if held else set()

    def _call_on_its_own(self) -> Verdict | None:
        """With no GPU error to go by: the call that the program died of, or else a launch that never ran."""
        lost = next(iter(self._lost), None)
        fatal = (
            pair for pair in reversed(self._unexpected) if not self._evidence.ended_well and self._was_fatal(*pair)
        )
        if not (pair := next(fatal, None)):
            return None if self._crash else lost
        call, verdict = pair
        if 0 in (call.arguments.get("dst"), call.arguments.get("src")):
            return self._failed_allocation(verdict) or verdict
        return lost if lost and verdict.dispatch else verdict

    def _was_fatal(self, call: FailedCall, verdict: Verdict) -> bool:
        """A failed call ended the program if the program's output names it, or if it gave up straight afterwards."""
        evidence, crash = self._evidence, self._crash
        last = call.dispatches == evidence.process.header.dispatches and not self._expected.allocated_after(call.time)
        if crash and crash.number != signal.SIGABRT:
            named, fatal = False, last and ran_out_of_memory(call) and crash.address < _NEAR_NULL
        elif not crash and (evidence.run.was_stopped or (evidence.exit_status or 0) < 0):
            return False  # it did not end of its own accord
        else:
            named = _is_named(call, verdict, evidence.output)
            fatal = named or (last and (crash is not None or evidence.exit_status is not None))
        if fatal and verdict.kind in ("api-error", "out-of-memory") and not (last and named):
            verdict.confidence = "likely"
            why = "its output names the error" if named else "this was its last use of the GPU"
            verdict.evidence = list(dict.fromkeys([*verdict.evidence, f"The program then failed, and {why}."]))
        return fatal


def _with_echo(cause: Verdict, echo: Verdict) -> Verdict:
    cause.echoes = [f"Then came {name_failure(echo)}, which is likely its echo."]
    return cause


def _is_named(call: FailedCall, verdict: Verdict, output: str) -> bool:
    if verdict.status and verdict.status in output:
        return True
    if call.status > 999 and re.search(rf"(?<![\w.]){call.status}\b(?!\.\d)", output):
        return True
    if ran_out_of_memory(call):
        return bool(_OUT_OF_MEMORY.search(output))
    return (verdict.status or "").endswith("InvalidValue") and "invalid argument" in output


def _was_given_null(outcome: Verdict) -> bool:
    return any(found.pointer == 0 for suspect in outcome.suspects for _, found in pointers_in(suspect.arguments))


def _went_through_bad_argument(outcome: Verdict) -> bool:
    if not outcome.dispatch or outcome.address is None:
        return False
    return any(
        found.placement.state != "live" and -PAGE_SIZE < outcome.address - (found.pointer or 0) < _THROUGH_A_POINTER
        for _, found in pointers_in(outcome.dispatch.arguments)
        if found.placement
    )


def _gone_past(verdict: Verdict) -> str:
    reasons = [verdict.summary] if verdict.dispatch else verdict.evidence[:1] * (verdict.kind != "out-of-memory")
    return " ".join([f"The program went on after {name_failure(verdict)}.", *reasons])


def explain_error(evidence: Evidence, error: GpuError) -> Verdict:
    match error:
        case QueueError():
            return with_assertion(evidence, error, explain_queue_error(evidence, error))
        case MemoryFault():
            return with_assertion(evidence, error, explain_fault(evidence, error))
        case GpuException():
            return explain_reset(evidence, error)


def _explain_failed_call(evidence: Evidence, call: FailedCall) -> Verdict:
    if missing := explain_missing_code(evidence, call):
        return missing
    return explain_refusal(evidence, call, call.launch) if call.launch else explain_call(evidence, call)


def _worth_weighing(calls: list[FailedCall], gpu_failed: bool) -> list[FailedCall]:
    """The first and last few of each kind: a loop can fail a million times."""
    kinds = defaultdict(list)
    for call in calls:
        harmless = status_of(call.api, call.status).kind == "none"
        if not harmless and not (gpu_failed and call.api == "cuda" and comes_from_gpu(call.api, call.status)):
            kinds[call.call, call.status, call.launch and call.launch.kernel].append(call)
    half = _WEIGHED_OF_A_KIND // 2
    kept = [call for alike in kinds.values() for call in alike[:half] + alike[half:][-half:]]
    kept.sort(key=lambda call: call.time)
    return kept[: _MOST_WEIGHED // 2] + kept[_MOST_WEIGHED // 2 :][-_MOST_WEIGHED // 2 :]
