"""Prints the verdict of a run: at its first GPU error if it goes on running, and at its end."""

import importlib
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from gpudiag.capture.directory import Capture
from gpudiag.cli.stderr import remark
from gpudiag.errors import GpudiagError
from gpudiag.runner.record import Recording, RunOptions, record

if TYPE_CHECKING:
    from gpudiag.analyzers.verdict import Verdict


def record_and_tell(
    words: list[str], options: RunOptions, to_stdout: bool = False
) -> "tuple[Recording, Verdict | None]":
    """The verdict is None if the capture cannot be read, which must not hide how the workload ended."""

    teller = _Teller(sys.stdout if to_stdout else sys.stderr)
    recording = record(words, options, on_start=teller.prepare, on_error=teller.tell_early)
    return recording, teller.tell(recording.capture)


class _Teller:
    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._told: Verdict | None = None

    def prepare(self, _directory: Path) -> None:
        """Imports take a tenth of a second, which costs nothing while the workload starts."""
        for module in ("gpudiag.analyzers.diagnosis", "gpudiag.report.causes"):
            importlib.import_module(module)

    def tell_early(self, directory: Path) -> None:
        self._told = self.tell(Capture(directory))
        with suppress(OSError):
            remark("the program is still running.")

    def tell(self, capture: Capture) -> "Verdict | None":
        from gpudiag.analyzers.diagnosis import diagnose
        from gpudiag.report.causes import print_causes
        from gpudiag.report.grouping import failures_in, group_failures, is_a_suite
        from gpudiag.report.text import print_verdict

        try:
            verdict = diagnose(capture)
            failures = failures_in(capture, verdict) if capture.run.outcome != "running" else []
        except (GpudiagError, OSError) as error:
            remark(error)
            return None
        told = self._told
        with suppress(OSError):  # whoever read our stderr may have gone
            if is_a_suite(failures):
                print(file=self._file)
                print_causes(group_failures(failures), self._file)
            elif told and (told.signature, told.echoes) == (verdict.signature, verdict.echoes):
                print(
                    f"gpudiag: the verdict stands; see it again with `gpudiag report {capture.path}`", file=sys.stderr
                )
            else:
                print(file=self._file)
                print_verdict(verdict, self._file, capture.path)
        return verdict
