"""tests/virtual/programs/scenarios.hip: building it, and running its scenarios on the virtual GPU."""

import subprocess
from pathlib import Path

from gpudiag.runner.record import RunOptions, record
from gpudiag.virtual.gpu import VirtualGpu
from gpudiag.virtual.settings import VirtualSettings
from tests.support.tools import environment_of, hipcc, made_once

PROGRAMS = Path(__file__).parent.parent / "virtual/programs"
SOURCE = PROGRAMS / "scenarios.hip"


def run_on(gpu, command, runtime="6.3.3"):
    with VirtualGpu(VirtualSettings.parse(gpu)) as virtual:
        environment = virtual.environment(environment_of(runtime))
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)


def source_line(marker):
    [number] = [number for number, line in enumerate(SOURCE.read_text().splitlines(), 1) if marker in line]
    return f"{SOURCE.name}:{number}"


def _build(program):
    hipcc(SOURCE, program, "-g", "-rdynamic", targets=("gfx900", "gfx90a", "gfx1030"), level="-O2")


class Scenarios:
    def __init__(self, directory):
        self.program = made_once(directory / "scenarios", _build)

    def command(self, scenario):
        return [str(self.program), *scenario.split()]

    def run(self, scenario, gpu="gfx90a", runtime="6.3.3"):
        return run_on(gpu, self.command(scenario), runtime)

    def record(self, scenario, directory, gpu="gfx90a", runtime="6.3.3", timeout=60, **options):
        variables = environment_of(runtime)
        options = RunOptions(output=directory, virtual=gpu, variables=variables, quiet=True, timeout=timeout, **options)
        return record(self.command(scenario), options)
