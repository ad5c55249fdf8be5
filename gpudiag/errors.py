"""Failures of gpudiag itself. The command line prints each as one line, and never a traceback."""


class GpudiagError(Exception):
    """Names the cause, and the remedy where there is one."""

    exit_status = 125

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause}; {remedy}" if remedy else cause)


class UsageError(GpudiagError):
    """The request itself is wrong."""

    exit_status = 2


class CaptureError(GpudiagError):
    """A capture or bundle is missing, damaged, unsafe or from a newer release."""


def shell_status(returncode: int) -> int:
    """A child's exit status as a shell gives it: 128 + N after signal N."""
    return 128 - returncode if returncode < 0 else returncode
