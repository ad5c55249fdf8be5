"""Weighs the failures of one process: which came first, which are its echoes, and which were meant to happen."""

import re
import signal
from collections import defaultdict

from gpudiag.analyzers.device_assert import with_assertion
from gpudiag.analyzers.evidence import Evidence
from gpudiag.analyzers.hang import explain_hang, explain_reset
from gpudiag.analyzers.host_call import explain_call, ran_out_of_memory
from gpudiag.analyzers.host_crash import explain_crash, fatal_signal
from gpudiag.analyzers.memory_fault import explain_fault
from gpudiag.analyzers.no_code import explain_missing_code
from gpudiag.analyzers.placement import pointers_in
from gpudiag.analyzers.queue_error import explain_queue_error
from gpudiag.analyzers.refused_launch import arguments_known, buffers_of, explain_refusal, feeds, was_retried
from gpudiag.analyzers.statuses import comes_from_gpu, status_of
from gpudiag.analyzers.verdict import Verdict
from gpudiag.analyzers.wording import name_failure
from gpudiag.capture.events import FailedCall, GpuError, GpuException, MemoryFault, QueueError
from gpudiag.capture.layout import ProcessState
from gpudiag.text import counted

_WEIGHED_OF_A_KIND = 8
_MOST_WEIGHED = 256
_MOST_SET_ASIDE = 3
_NEAR_NULL = 64 << 20
_OUT_OF_MEMORY = re.compile("out of memory|OutOfMemory|RESOURCE_EXHAUSTED", re.IGNORECASE)


class Findings:
    """The failures of one process, as verdicts."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        failures = evidence.process.failures
        errors = [failure for failure in failures if isinstance(failure, GpuError)]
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
        launches = [verdict for call, verdict in self.calls if call.launch and self._launch_was_lost(call, verdict)]
        first = self.first_cause()
        found = [verdict for verdict in [*launches, *self.errors] if verdict is not first]
        return sorted([*found, first] if first else found, key=lambda verdict: verdict.time)

    def first_cause(self) -> Verdict | None:
        outcome = next(iter(self.errors), self.ending)
        cause = self._call_behind(outcome) if outcome else self._call_on_its_own()
        if cause and outcome:
            cause.echoes = [f"Then came {name_failure(outcome)}, which is likely its echo."]
        elif outcome and self._later_errors > 0:
            outcome.echoes = [f"{counted(self._later_errors, 'more GPU error')} followed."]
        return cause or outcome

    def set_aside(self, cause: Verdict | None) -> list[str]:
        """The failed calls that were not taken for the cause. Those of the runtime's own making are left unsaid."""
        others = [
            verdict
            for call, verdict in self.calls
            if not (cause and (verdict.signature == cause.signature or verdict.kind == cause.kind == "out-of-memory"))
            and (call.api != "hsa" or not self._evidence.ended_well)
        ]
        names = list(dict.fromkeys(map(name_failure, others)))
        return [f"The program went on after {name}." for name in names[:_MOST_SET_ASIDE]]

    def _ending(self) -> Verdict | None:
        evidence = self._evidence
        if self._crash:
            return explain_crash(evidence, self._crash)
        stopped = evidence.run.outcome in ("timeout", "interrupted")
        cut_off = evidence.process.header.state == ProcessState.RECORDING and not evidence.ended_well
        return explain_hang(evidence) if not self.errors and (stopped or cut_off) else None

    def _call_behind(self, outcome: Verdict) -> Verdict | None:
        if outcome.kind == "host-crash":
            return self._call_on_its_own()
        if outcome.dispatch and outcome.dispatch.state == "refused":  # a packet's shape does not come from a buffer
            return None
        return next((verdict for call, verdict in self.calls if self._led_to(call, verdict, outcome)), None)

    def _led_to(self, call: FailedCall, verdict: Verdict, outcome: Verdict) -> bool:
        evidence = self._evidence
        if launch := verdict.dispatch:
            if not launch.kernel or 0 in (launch.grid or ()) or not self._launch_was_lost(call, verdict):
                return False
            return not arguments_known(launch) or feeds(evidence, call, buffers_of(launch), outcome)
        if verdict.kind == "out-of-memory":
            suspects = filter(None, [outcome.dispatch, *outcome.candidates])
            given_null = any(found.pointer == 0 for s in suspects for _, found in pointers_in(s.arguments))
            return given_null and outcome.address is not None and outcome.address < _NEAR_NULL
        addresses = (value for value in call.arguments.values() if isinstance(value, int))
        touched = filter(None, (evidence.process.allocations.holding(address, call.time) for address in addresses))
        return "copy" in call.call.lower() and feeds(evidence, call, {found.number for found in touched}, outcome)

    def _call_on_its_own(self) -> Verdict | None:
        """With no GPU error to go by: the call that the program died of, or else a launch that never ran."""
        lost = next((v for call, v in self.calls if call.launch and self._launch_was_lost(call, v)), None)
        if self._evidence.ended_well:
            return lost
        fatal = next((verdict for call, verdict in reversed(self.calls) if self._was_fatal(call, verdict)), None)
        if fatal and lost and fatal.dispatch:
            return lost
        return fatal or (None if self._crash else lost)

    def _launch_was_lost(self, call: FailedCall, verdict: Verdict) -> bool:
        return verdict.dispatch is not None and not was_retried(self._evidence, call, verdict.dispatch)

    def _was_fatal(self, call: FailedCall, verdict: Verdict) -> bool:
        """A failed call ended the program if it was the last thing tried, or if the program's output names it."""
        process, output = self._evidence.process, self._evidence.output
        last = call.dispatches == process.header.dispatches and all(a.time < call.time for a in process.allocations)
        named = bool(verdict.status and verdict.status in output) or (call.status > 999 and str(call.status) in output)
        named |= ran_out_of_memory(call) and bool(_OUT_OF_MEMORY.search(output))
        if self._crash and self._crash.number != signal.SIGABRT:
            fatal = last and ran_out_of_memory(call) and self._crash.address < _NEAR_NULL
        else:
            fatal = last or (named and not (call.launch and not self._launch_was_lost(call, verdict)))
        if fatal and verdict.kind in ("api-error", "out-of-memory") and not (last and named):
            verdict.confidence = "likely"
        return fatal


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
