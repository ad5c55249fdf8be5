import sys
from pathlib import Path

import pytest

from gpudiag.analyzers.diagnosis import diagnose
from gpudiag.runner.record import RunOptions, record
from tests.support.scenarios import PROGRAMS, environment_of

pytestmark = pytest.mark.slow
PROGRAM = PROGRAMS / "triton_launcher.py"


def verdict_of(scenario, directory):
    pytest.importorskip("triton")
    variables = environment_of("6.3.3") | {"TRITON_HOME": str(directory), "TRITON_DEFAULT_FP_FUSION": "1"}
    libraries = Path(variables["LD_LIBRARY_PATH"].partition(":")[0])
    variables["TRITON_LIBHIP_PATH"] = str(libraries / "libamdhip64.so")
    options = RunOptions(
        output=directory / "capture", virtual="gfx942", memcheck=True, variables=variables, quiet=True, timeout=120
    )
    capture = record([sys.executable, str(PROGRAM), scenario], options).capture
    assert capture.output.startswith("right\n")
    return diagnose(capture)


def test_an_overrun_has_tritons_line_and_argument(tmp_path):
    verdict = verdict_of("overrun", tmp_path)
    assert (verdict.kind, verdict.confidence, verdict.kernel) == ("memory-fault", "proved", "normalise")
    assert "just past the end of `values`" in verdict.summary
    assert "# the load" in PROGRAM.read_text().splitlines()[int(verdict.source.rpartition(":")[2]) - 1]


def test_a_refusal_that_ends_the_program_is_not_taken_for_an_autotuners(tmp_path):
    verdict = verdict_of("refused", tmp_path)
    assert (verdict.kind, verdict.kernel) == ("launch-refused", "normalise")
    assert "2,048 work-items" in verdict.summary
