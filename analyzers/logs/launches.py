"""Adds to a verdict what the runtime's trace says of launches, and what its listings say of targets."""

import re

from gpudiag.analyzers.logs.blame import blame_gpu_error, blame_refusal
from gpudiag.analyzers.logs.cleaning import name_at, unprefixed
from gpudiag.analyzers.logs.messages import Message, Standing
from gpudiag.analyzers.logs.records import LogEvidence
from gpudiag.analyzers.logs.scan import Surroundings
from gpudiag.analyzers.logs.trace import LoggedLaunch, Trace, dumped_launch, trace_of
from gpudiag.analyzers.no_code import compare_targets
from gpudiag.analyzers.verdict import Verdict
from gpudiag.capture.events import Gpu
from gpudiag.codeobject.names import demangle

_TARGET = r"(gfx[0-9][0-9a-f-]{2,4}(?:generic)?(?::[a-z]+[+-]){0,2})"
_DEVICE = re.compile(rf"amdhsa--{_TARGET}\s*-\s*\[Not\s*Found\]")
_BUNDLED = re.compile(rf"hip\w{{0,2}}-amdgcn-amd-amdhsa--?{_TARGET}\s*-\s*\[|TensileLibrary_lazy_{_TARGET}\.dat\"")


def add_launches(
    verdict: Verdict, cause: Message, named: Message | None, around: Surroundings, before: str, after: str
) -> None:
    first_line = cause.line - around.lines_before()
    trace, writers = trace_of(before, first_line, cause.pid, cause.rank)
    earlier = 0 if trace.from_start else around.earlier_launches
    if cause.standing == Standing.REFUSAL:
        _add_refused(verdict, cause, named, trace, earlier)
        if verdict.kind == "no-code-for-gpu":
            _add_targets(verdict, after.replace("\n", ""))
    elif named:
        _add_named(verdict, cause, named, trace, earlier, unprefixed(before[-1500:]) + after)
    else:
        blame_gpu_error(verdict, cause, LogEvidence(trace, verdict.gpu or "", earlier))
    if writers > 1:
        verdict.notes.append(
            "Several processes or threads traced launches here, and the log does not say whose failed."
        )
    elif not trace.from_start and any(launch.number for launch in verdict.suspects):
        verdict.notes.append("Dispatches are numbered as they come in the log, which may lack the first ones.")


def _add_refused(verdict: Verdict, cause: Message, named: Message | None, trace: Trace, earlier: int) -> None:
    launch, bounds = trace.refused(), None
    if sides := re.findall(r"\d+", cause.word("workgroup")):
        launch = launch or LoggedLaunch(line=cause.line, time=trace.time)
        launch.workgroup = int(sides[0]), int(sides[1]), int(sides[2])
        launch.name = name_at(named.fields["kernel"]) if named else launch.name
        bounds = launch.name, min(cause.number("limit") or 0, 1 << 32)
    if launch:
        bounds = bounds or (launch.name, 0)
        blame_refusal(verdict, cause, LogEvidence(trace, verdict.gpu or "", earlier, bounds), launch)


def _add_named(verdict: Verdict, cause: Message, named: Message, trace: Trace, earlier: int, nearby: str) -> None:
    """The runtime's own guess stands unless the trace proves something. A trace or a packet adds the shape."""
    name = name_at(named.fields["kernel"])
    dump = nearby.partition("hang analysis")[2] or named.fields["kernel"]
    if not trace.launches and (packet := dumped_launch(name, dump, named.line)):
        trace = Trace()
        trace.submit(packet)
    blame_gpu_error(verdict, cause, LogEvidence(trace, verdict.gpu or "", earlier))
    if verdict.confidence != "proved" and verdict.kernel != (kernel := demangle(name).removeprefix("void ")):
        verdict.candidates = [launch for launch in verdict.suspects if launch.kernel.removeprefix("void ") == kernel]
        verdict.dispatch = verdict.candidates.pop() if len(verdict.candidates) == 1 else None
        verdict.kernel = None
    if verdict.dispatch and not trace.time:
        verdict.dispatch.number = None


def _add_targets(verdict: Verdict, listing: str) -> None:
    device = found[1] if (found := _DEVICE.search(listing)) else verdict.gpu
    targets = list(dict.fromkeys("".join(groups) for groups in _BUNDLED.findall(listing)))
    if not device:
        return
    verdict.gpu = device.partition(":")[0]
    holder = "rocBLAS" if "TensileLibrary" in listing else "The binary"
    evidence, advice = LogEvidence(Trace(), device), verdict.next_step
    if not (targets and compare_targets(evidence, verdict, Gpu(index=0, target=device), sorted(targets), holder)):
        verdict.evidence.append(f"The GPU is {device}.")
    elif holder == "rocBLAS":
        verdict.next_step = advice
