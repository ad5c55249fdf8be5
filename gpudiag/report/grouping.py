"""Many failures, of one test run or of many captures, grouped by their cause."""

import os
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

import click
from msgspec.structs import replace

from gpudiag.analyzers.diagnosis import diagnose, diagnose_process
from gpudiag.analyzers.evidence import Evidence
from gpudiag.analyzers.verdict import Verdict
from gpudiag.capture.directory import PROCESS_SUFFIX, RUN_FILE, Capture
from gpudiag.capture.process import Process
from gpudiag.report import sections
from gpudiag.report.json import verdict_json
from gpudiag.report.suites import Case, CaseFinder, kept_cases
from gpudiag.report.text import layout_for, verdict_text
from gpudiag.text import counted, printable

_MOST_LISTED = 50
_INDENT = " " * 8


class Failed(NamedTuple):
    """One test that failed, or one command where no test is known."""

    verdict: Verdict
    case: Case | None
    command: list[str]
    capture: Path | None

    @property
    def label(self) -> str:
        return self.case.name if self.case else shlex.join(self.command) or "an unknown command"


class Cause(NamedTuple):
    verdict: Verdict  # of its first failure
    failures: list[Failed]


def failures_in(capture: Capture, verdict: Verdict) -> list[Failed]:
    """`verdict` is the capture's. The processes of one test or one job count once, as the first that failed."""
    if not verdict.failed:  # yet the pytest plugin keeps the capture of any test that died
        return [Failed(verdict, case, capture.run.command, capture.path) for case in kept_cases(capture).values()]
    failed = list(_failed_processes(capture, verdict))
    # Peers wait for a rank that has failed, so their hangs may seem to start before it.
    failed.sort(key=lambda pair: (pair[1].kind == "hang", pair[0].wall_time(pair[1].time)))
    finder, first = CaseFinder(capture), dict[object, Failed]()
    cases = finder.cases(failed)
    if finder.outputs and kept_cases(capture):  # each test's own output may tell more, such as its assertion
        return failures_in(capture, diagnose(capture))
    for process, verdict in failed:
        identity, case = process.identity, cases.get(process.name)
        unit = case or ((tuple(identity.command), identity.directory) if identity.rank is None else "ranks")
        first.setdefault(unit, Failed(verdict, case, identity.command, capture.path))
    if len(first) > 1:
        return list(first.values())
    # The whole capture's verdict also knows the output, and the echoes in other processes.
    case = next((failure.case for failure in first.values()), None)
    return [Failed(verdict, case, capture.run.command or next((f.command for f in first.values()), []), capture.path)]


def is_a_suite(failures: list[Failed]) -> bool:
    return len(failures) > 1 or any(failure.case for failure in failures)


def group_failures(failures: Iterable[Failed]) -> list[Cause]:
    """The commonest cause first."""
    groups = defaultdict(list)
    for failure in failures:
        groups[_cause_of(failure.verdict)].append(failure)
    return [Cause(alike[0].verdict, alike) for alike in sorted(groups.values(), key=len, reverse=True)]


def captures_under(path: Path) -> Iterator[Path]:
    """`path` itself if it is a capture or a file; otherwise the captures and zips below it."""
    if not path.is_dir():
        yield path
        return
    # Bazel's results lie behind links.
    seen = set()
    for folder, folders, files in os.walk(path, followlinks=True):
        folders.sort()
        if (real := os.path.realpath(folder)) in seen:
            folders.clear()
        elif RUN_FILE in files or any(name.endswith(PROCESS_SUFFIX) for name in files):
            folders.clear()
            yield Path(folder)
        else:
            yield from (Path(folder, name) for name in sorted(files) if name.endswith(".zip"))
        seen.add(real)


def headline(causes: list[Cause]) -> str:
    """`44 failures, 2 causes`."""
    return f"{counted(sum(len(cause.failures) for cause in causes), 'failure')}, {counted(len(causes), 'cause')}"


def causes_text(causes: list[Cause], details: bool = True, width: int = 0, colour: bool = False) -> str:
    """Each cause with its tests, and with the whole verdict of the first of them if `details`."""
    lines = [headline(causes)]
    for number, (verdict, failures) in enumerate(causes, 1):
        lines += ["", f"cause {number} of {len(causes)}: {counted(len(failures), 'failure')}"]
        if details:
            lines.append(verdict_text(replace(verdict, tests=[]), failures[0].capture, width, colour))
        else:
            lines += [printable(one_line(verdict))]
        labels = [printable(one.label) + " (passed)" * bool(one.case and one.case.passed) for one in failures]
        if len(labels) > _MOST_LISTED:
            labels[_MOST_LISTED:] = [f"and {len(labels) - _MOST_LISTED:,} more; `gpudiag report --json` lists all"]
        heading = "tests" if any(failure.case for failure in failures) else "in"
        lines.append(heading.ljust(len(_INDENT)) + f"\n{_INDENT}".join(labels))
    return "\n".join(lines)


def print_causes(causes: list[Cause], file: TextIO) -> None:
    width, colour = layout_for(file)
    click.echo(causes_text(causes, width=width, colour=colour), file)


def causes_json(causes: list[Cause]) -> dict[str, object]:
    return {
        "failures": sum(len(cause.failures) for cause in causes),
        "causes": [
            {
                "kind": verdict.kind,
                "kernel": verdict.kernel,
                "count": len(failures),
                "tests": [failure.label for failure in failures],
                "captures": list(dict.fromkeys(str(failure.capture) for failure in failures)),
                "verdict": verdict_json(verdict),
            }
            for verdict, failures in causes
        ],
    }


def one_line(verdict: Verdict) -> str:
    """`memory fault in gather(float*) (likely): The kernel went through …`."""
    where = f" in {sections.kernel_name(verdict)}" if verdict.kernel else ""
    return f"{sections.TITLES[verdict.kind]}{where} ({verdict.confidence}): {verdict.summary}"


def _failed_processes(capture: Capture, first: Verdict) -> Iterator[tuple[Process, Verdict]]:
    for process in capture.processes:
        if first.process and first.process.name == process.name:
            verdict = replace(first, echoes=[])
        elif process.header.attached or process.failures:
            verdict = diagnose_process(Evidence(process, capture))
        else:
            continue
        if verdict.failed:
            yield process, verdict


def _cause_of(verdict: Verdict) -> tuple[object, ...]:
    """Failures that name no kernel are alike only if their suspects, or the place of their crash, are."""
    if verdict.kind == "host-crash":
        return *verdict.signature, next((frame.function for frame in verdict.stack if frame.own), "")
    suspects = () if verdict.kernel else (launch.kernel for launch in verdict.candidates)
    broken = (gauge.name for gauge in verdict.dispatch.limits if gauge.broken) if verdict.dispatch else ()
    assertion = verdict.summary if verdict.kind == "device-assert" else ""
    return *verdict.signature, frozenset(suspects), frozenset(broken), assertion
