"""No code for this GPU: the targets in the binary against the device's."""

from pathlib import PurePath

from gpudiag.analyzers.evidence import Evidence, processor_of, target_of
from gpudiag.analyzers.host_call import describe_call
from gpudiag.analyzers.statuses import status_of
from gpudiag.analyzers.verdict import Verdict
from gpudiag.capture.events import FailedCall, Gpu
from gpudiag.codeobject.targets import parse_target, runs_on
from gpudiag.text import listed

# Runtimes also use these for code of another architecture, so the targets decide.
_MAY_MEAN_NO_CODE = (
    "hipErrorInvalidDeviceFunction",
    "hipErrorSharedObjectInitFailed",
    "hipErrorInvalidImage",
    "hipErrorInvalidKernelFile",
    "HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS",
    "HSA_STATUS_ERROR_INVALID_ISA",
)


def explain_missing_code(evidence: Evidence, call: FailedCall) -> Verdict | None:
    """None unless the status says so, or the targets do."""
    status = status_of(call.api, call.status, call.call)
    if status.kind != "no-code-for-gpu" and status.name not in _MAY_MEAN_NO_CODE:
        return None
    gpu = evidence.process.gpu_numbered(call.launch.gpu if call.launch else -1)
    verdict = evidence.verdict(
        gpu,
        kind="no-code-for-gpu",
        confidence="likely",
        status=status.name,
        status_code=status.code,
        time=call.time,
        dispatch=evidence.refused_launch(call, call.launch) if call.launch else None,
        call=None if call.launch else describe_call(call),
        stack=evidence.frames(call.stack),
        summary=f"The runtime found no code that runs on {target_of(gpu) if gpu else 'this GPU'}.",
        next_step=status.advice,
    )
    if call.image_start:
        from gpudiag.codeobject.containers import targets_in_start

        targets, holder = targets_in_start(call.image_start), "The image"
    else:
        targets, holder = _targets_of(evidence, call.binary), PurePath(call.binary).name
    if gpu and targets:
        return verdict if compare_targets(evidence, verdict, gpu, targets, holder) else None
    return verdict if status.kind == "no-code-for-gpu" else None


def compare_with_executable(evidence: Evidence, verdict: Verdict) -> None:
    """ROCm 5 aborts as it registers a program's code, so no call is recorded as failing."""
    executable, gpu = evidence.process.identity.executable, evidence.process.gpu_numbered(-1)
    if gpu and (targets := _targets_of(evidence, executable)):
        compare_targets(evidence, verdict, gpu, targets, PurePath(executable).name)


def compare_targets(evidence: Evidence, verdict: Verdict, gpu: Gpu, targets: list[str], holder: str) -> bool:
    """Fills in the verdict and returns True, unless one of the targets does run on the GPU."""
    device = target_of(gpu)
    if any(runs_on(target, device) for target in targets):
        return False
    verdict.confidence = "proved"
    verdict.summary = f"{holder} has code for {listed(targets)}, and the GPU is {device}."
    verdict.next_step = f"Build it with --offload-arch={processor_of(gpu)}, or install a build that has that target."
    for target in targets:
        if parse_target(target).processor == processor_of(gpu):
            verdict.evidence.append(f"{target} is the right processor, but {runs_on(target, device).reason}.")
            if runs_on(target, device.replace("xnack-", "xnack+")):
                verdict.next_step = f"Run it with HSA_XNACK=1, or build it with --offload-arch={processor_of(gpu)}."
    if override := evidence.process.identity.variables.get("HSA_OVERRIDE_GFX_VERSION"):
        verdict.evidence.append(f"HSA_OVERRIDE_GFX_VERSION={override} makes the GPU claim to be {processor_of(gpu)}.")
        verdict.next_step = "Run it again without HSA_OVERRIDE_GFX_VERSION, or set that to a target in the binary."
    return True


def _targets_of(evidence: Evidence, path: str) -> list[str]:
    return evidence.capture.host.targets(path) if evidence.capture and path else []
