"""Lint's findings as text."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby

import click

from gpudiag.analyzers.lint.check import Linted
from gpudiag.analyzers.lint.findings import RULES, SEVERITIES, Finding
from gpudiag.codeobject.names import short_name
from gpudiag.text import counted, printable

_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}
_MOST_SHOWN = 10
_MOST_TARGETS = 3


def lint_lines(linted: Linted, everything: bool = False) -> Iterator[str]:
    """Grouped by rule, each group followed by its fix. Coloured: `click.echo` takes that out where it is unwanted."""
    for (severity, rule), group in groupby(linted.findings, lambda finding: (finding.severity, finding.rule)):
        findings = list(group)
        shown = findings if everything else findings[:_MOST_SHOWN]
        yield f"{click.style(severity, _COLOURS[severity], bold=True)}  {click.style(rule, bold=True)}"
        for finding in shown:
            yield from _lines(finding)
        if len(findings) > len(shown):
            yield f"  and {len(findings) - len(shown):,} more; --all lists them"
        yield from (f"  {click.style('fix', 'cyan')}  {RULES[rule]}", "")
    counts = Counter(finding.severity for finding in linted.findings)
    totals = ", ".join(counted(counts[severity], severity) for severity in SEVERITIES if counts[severity])
    launches = f" and {counted(linted.launches, 'launch', 'launches')}" if linted.launches else ""
    yield f"{totals or 'No findings'} in {counted(linted.kernels, 'kernel')}{launches}."
    yield from map(printable, linted.notes)


def _lines(finding: Finding) -> list[str]:
    if not finding.kernel:
        return [printable(f"  {finding.message}")]
    spare = len(finding.targets) - _MOST_TARGETS
    targets = ", ".join(finding.targets[:_MOST_TARGETS]) + (f" and {spare} more" if spare > 0 else "")
    heading = " · ".join(filter(None, [short_name(finding.kernel, 80), finding.source, targets]))
    return [printable(f"  {heading}"), printable(f"    {finding.message}")]
