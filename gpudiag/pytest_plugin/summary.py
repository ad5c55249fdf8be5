"""Hands finished tests to pytest's reporters, and ends the session with the failures grouped by cause."""

import sys
from pathlib import Path

import pytest

from gpudiag.pytest_plugin.attempt import Attempt
from gpudiag.pytest_plugin.judging import CAPTURE_PROPERTY
from gpudiag.report.causes import causes_text, headline
from gpudiag.report.grouping import group_failures
from gpudiag.report.survey import survey


def publish(attempt: Attempt, position: int) -> None:
    item, hooks = attempt.item, attempt.item.ihook
    # A worker of pytest-xdist insists that each report is of the test that it is at.
    plugins = item.config.pluginmanager.get_plugins() if hasattr(item.config, "workerinput") else ()
    workers = {plugin: plugin.item_index for plugin in plugins if "item_index" in getattr(plugin, "__dict__", ())}
    for worker in workers:
        vars(worker)["item_index"] = position
    try:
        hooks.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        if item.config.getoption("capture", "no") == "no":
            _print_output(attempt.reports)
        for report in attempt.reports:
            hooks.pytest_runtest_logreport(report=report)
        hooks.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    finally:
        for worker, index in workers.items():
            vars(worker)["item_index"] = index
    for warning in attempt.warnings:
        details = {"warning_message": warning, "when": "runtest", "nodeid": item.nodeid, "location": None}
        hooks.pytest_warning_recorded.call_historic(kwargs=details)


def _print_output(reports: list[pytest.TestReport]) -> None:
    """For -s. The child always catches a test's output, since the verdict may need it."""
    if reports:
        sys.stdout.write(reports[-1].capstdout)
        sys.stderr.write(reports[-1].capstderr)
    for report in reports:
        report.sections = [(name, text) for name, text in report.sections if not name.startswith("Captured std")]


class Summary:
    def __init__(self) -> None:
        self._captures: list[Path] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self._captures += [Path(str(path)) for name, path in report.user_properties if name == CAPTURE_PROPERTY]

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if causes := group_failures(survey(self._captures).failures):
            terminalreporter.section(f"gpudiag: {headline(causes)}")
            terminalreporter.line(causes_text(causes, details=False).partition("\n\n")[2])
