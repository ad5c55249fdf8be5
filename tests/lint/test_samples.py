"""Each rule's sample and its corrected twin, built and checked by the commands at the top of the file."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from gpudiag.analyzers.lint.findings import RULES
from tests.support.running import gpudiag
from tests.support.tools import hipcc_environment, needs

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "samples/lint"
ERRORS = {"no-code-for-target", "launch-bounds", "launch-limit", "argument-size", "damaged-code"}
# The line that a finding should point to.
LINES = {
    "ballot-truncated": "__ballot",
    "shuffle-stops-at-32": "__shfl_down",
    "shuffle-past-32": "__shfl_down",
    "half-via-float": "__float2half",
    "half-wavefront": "<<<",
    "launch-limit": "<<<",
    "damaged-code": "asm",
}


@pytest.mark.parametrize("rule", RULES)
def test_each_rule_has_its_page_and_samples(rule):
    assert f"samples/lint/{rule}.fixed.hip" in (ROOT / f"docs/lint/{rule}.md").read_text()
    assert f"(lint/{rule}.md)" in (ROOT / "docs/lint.md").read_text()
    assert (SAMPLES / f"{rule}.hip").is_file()


def follow(sample, folder):
    folder.mkdir()
    shutil.copy(sample, folder)
    *steps, last = map(shlex.split, re.findall(r"^// \$ (.*)", sample.read_text(), re.MULTILINE))
    for step in steps:
        if step[0] == "gpudiag":
            gpudiag(*step[1:], cwd=folder)
        else:
            subprocess.run(step, cwd=folder, env=hipcc_environment(), check=True)
    result = gpudiag(*last[1:], "--json", cwd=folder)
    return result.returncode, json.loads(result.stdout)["findings"]


@pytest.mark.slow
@needs("hipcc")
@pytest.mark.parametrize("rule", RULES)
def test_sample_triggers_its_rule_and_the_twin_is_clean(rule, tmp_path):
    sample = SAMPLES / f"{rule}.hip"
    status, findings = follow(sample, tmp_path / "faulty")
    assert (status, [finding["rule"] for finding in findings]) == (int(rule in ERRORS), [rule])
    if rule in LINES:
        file, _, line = findings[0]["source"].rpartition(":")
        assert file.endswith(sample.name)
        assert LINES[rule] in sample.read_text().splitlines()[int(line) - 1]
    assert follow(SAMPLES / f"{rule}.fixed.hip", tmp_path / "fixed") == (0, [])
