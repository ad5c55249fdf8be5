"""The rules, and what one of them found."""

from typing import Literal

from msgspec import Struct

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")

# Each id with its fix. docs/lint/ has a page for each.
RULES = {
    "ballot-truncated": "Keep the ballot in an unsigned long long, and count it with __popcll or __ffsll.",
    "shuffle-stops-at-32": "Start at warpSize / 2, or pass a width of 32 to each shuffle if half a wavefront is meant.",
    "shuffle-past-32": "Start at warpSize / 2, or compile with -mwavefrontsize64.",
    "half-wavefront": "Make the work-group, and its x, a multiple of the wavefront size.",
    "no-code-for-target": "Add the target with --offload-arch.",
    "launch-bounds": "Lower the bounds, or use fewer registers or less LDS.",
    "launch-limit": "Reshape the launch to fit.",
    "register-spill": "Give the kernel tighter __launch_bounds__, which allow it more registers, or keep less live.",
    "large-scratch": "Shrink the kernel's local arrays, or move them to LDS or global memory.",
    "dynamic-stack": "Replace recursion and indirect calls, or set hipLimitStackSize to what the deepest call needs.",
    "argument-size": "Pack every argument at its own alignment, and give the size up to the end of the last.",
    "half-via-float": "Compute in __half or _Float16, unless the extra precision is wanted.",
    "damaged-code": "Build the file again, and check any tool that patches it.",
}


class Finding(Struct, kw_only=True):
    rule: str
    severity: Severity
    message: str
    kernel: str | None = None  # demangled
    source: str | None = None
    targets: list[str] = []


class Hazard(Struct, frozen=True):
    """A finding before it is tied to a kernel and a line."""

    rule: str
    severity: Severity
    message: str
    address: int | None = None
    wants_source: bool = True  # a large library's DWARF takes seconds to read
