"""One run of one test, and the reports that come of it."""

import builtins
import time
import warnings
from typing import Any

import pytest

from gpudiag.capture.process import Process
from gpudiag.capture.progress import unfinished_queues


class Attempt:
    def __init__(self, item: pytest.Item) -> None:
        self.item = item
        self.began, self.wall_time = time.monotonic_ns(), time.time()
        self.reports: list[pytest.TestReport] = []
        self.warnings: list[warnings.WarningMessage] = []
        self.completed = self.is_blamed = False
        self.awaited: dict[int, int] = {}  # by queue, its last dispatch that may yet fail

    @property
    def failed(self) -> bool:
        return any(report.failed for report in self.reports)

    @property
    def text(self) -> str:
        """What it printed, and how it failed."""
        printed = [text for report in self.reports[-1:] for _, text in report.sections]
        return "\n".join([*printed, *(report.longreprtext for report in self.reports if report.failed)])

    def is_settled(self, process: Process | None) -> bool:
        pending = unfinished_queues(process) if process and self.awaited else {}
        return not process or all(
            queue not in pending or process.queues[queue].finished >= number for queue, number in self.awaited.items()
        )

    def add_report(self, data: dict[str, Any]) -> None:
        config = self.item.config
        data["nodeid"] = self.item.nodeid
        self.reports.append(config.hook.pytest_report_from_serializable(config=config, data=data))

    def add_warning(self, text: str, category: str, file: str, line: int) -> None:
        """The warning's own class may not exist in this process."""
        known = getattr(builtins, category, None)
        message = text if known else f"{category}: {text}"
        self.warnings.append(warnings.WarningMessage(message, known or UserWarning, file, line))

    def fail(self, text: str, properties: dict[str, str], output: list[str]) -> None:
        """Makes it one failed test, in whichever phase it failed or died. Its own failure stays, below the text."""
        self.is_blamed = True
        own = [report.longreprtext for report in self.reports if report.failed]
        earlier = {report.when: report for report in self.reports}
        last = self.reports[-1] if self.reports else None
        sections = [*(last.sections if last else [])]
        sections += [
            (f"Captured {name} call", said) for name, said in zip(("stdout", "stderr"), output, strict=False) if said
        ]
        shared: dict[str, Any] = {
            "nodeid": self.item.nodeid,
            "location": self.item.location,
            "keywords": dict.fromkeys(self.item.keywords, 1),
            "sections": sections,
            "user_properties": [*(last.user_properties if last else []), *properties.items()],
            "start": self.wall_time,
            "stop": last.stop if last and self.completed else time.time(),
        }
        call = {"outcome": "failed", "longrepr": self._failure("\n\n".join([text, *own]))}
        if (reason := self._expected_failure(earlier.get("call"))) is not None:
            call |= {"outcome": "skipped", "wasxfail": reason}
        passed = {"$report_type": "TestReport", "outcome": "passed", "longrepr": None, **shared}
        self.reports = []
        self.add_report(passed | {"when": "setup"})
        self.add_report(passed | call | {"when": "call", "duration": max(shared["stop"] - shared["start"], 0)})
        self.add_report(passed | {"when": "teardown"})

    def _failure(self, text: str) -> dict[str, Any]:
        """In pytest's own serialised form, which alone gives a first line to its summary and to the JUnit XML."""
        entry = {"type": "ReprEntryNative", "data": {"lines": [text + "\n"]}}
        file, line, _ = self.item.location
        return {
            "reprcrash": {"path": file, "lineno": (line or 0) + 1, "message": text.partition("\n")[0]},
            "reprtraceback": {"reprentries": [entry], "extraline": None, "style": "native"},
            "sections": [],
            "chain": None,
        }

    def _expected_failure(self, call: pytest.TestReport | None) -> str | None:
        """The reason that an xfail mark gives. One that names an exception, or a condition as text, needs a report."""
        for mark in self.item.iter_markers("xfail"):
            conditions = [mark.kwargs["condition"]] if "condition" in mark.kwargs else mark.args or [True]
            if "raises" not in mark.kwargs and any(one and not isinstance(one, str) for one in conditions):
                return str(mark.kwargs.get("reason", ""))
        return getattr(call, "wasxfail", None)
