"""Which of the dispatches in flight could have trapped."""

from gpudiag.analyzers.evidence import Evidence
from gpudiag.analyzers.suspects import MOST_CANDIDATES, Suspect
from gpudiag.capture.records import Dispatch
from gpudiag.errors import GpudiagError

_TRAPS_OR_CALLS = ("s_trap", "s_swappc", "s_call", "s_setpc")


def able_to_trap(evidence: Evidence, running: list[Dispatch]) -> list[Suspect]:
    """Those left once kernels with no trap and no call are set aside. Nothing if that sets none aside."""
    kernels = {dispatch.kernel for dispatch in running}
    if not 1 < len(kernels) <= MOST_CANDIDATES:
        return []
    able = {kernel for kernel in kernels if _may_trap(evidence, kernel)}
    return [Suspect(d, "its code can trap") for d in running if d.kernel in able] if able != kernels else []


def _may_trap(evidence: Evidence, kernel_id: int) -> bool:
    from gpudiag.codeobject.isa import disassemble

    code_object, kernel = evidence.code_object(kernel_id), evidence.kernel(kernel_id)
    if not (code_object and kernel):
        return True
    try:
        return any(instruction.text.startswith(_TRAPS_OR_CALLS) for instruction in disassemble(code_object, kernel))
    except GpudiagError:
        return True
