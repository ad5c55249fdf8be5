"""tests/virtual/programs/scenarios.hip: building it, and running its scenarios on the virtual GPU."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from gpudiag.runner.record import RunOptions, record
from gpudiag.virtual.gpu import VirtualGpu
from gpudiag.virtual.runtime import runtime_environment
from gpudiag.virtual.settings import VirtualSettings

PROGRAMS = Path(__file__).parent.parent / "virtual/programs"
SOURCE = PROGRAMS / "scenarios.hip"
DEBIAN = "5.2.3"


def environment_of(runtime):
    return dict(os.environ) if runtime == DEBIAN else runtime_environment(runtime, os.environ)


def run_on(gpu, command, runtime="6.3.3"):
    with VirtualGpu(VirtualSettings.parse(gpu)) as virtual:
        environment = virtual.environment(environment_of(runtime))
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)


def source_line(marker):
    [number] = [number for number, line in enumerate(SOURCE.read_text().splitlines(), 1) if marker in line]
    return f"{SOURCE.name}:{number}"


class Scenarios:
    def __init__(self, directory):
        if not shutil.which("hipcc"):
            pytest.skip("needs Debian's hipcc")
        self.program = directory / "scenarios"
        with (directory / "scenarios.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not self.program.exists():
                targets = [f"--offload-arch={target}" for target in ("gfx900", "gfx90a", "gfx1030")]
                command = ["hipcc", "-g", "-O2", "-w", "-rdynamic", *targets, SOURCE, "-o", self.program]
                subprocess.run(command, env={**os.environ, "HIP_PLATFORM": "amd"}, check=True)

    def command(self, scenario):
        return [str(self.program), *scenario.split()]

    def run(self, scenario, gpu="gfx90a", runtime="6.3.3"):
        return run_on(gpu, self.command(scenario), runtime)

    def record(self, scenario, directory, gpu="gfx90a", runtime="6.3.3", timeout=60, **options):
        variables = environment_of(runtime)
        options = RunOptions(output=directory, virtual=gpu, variables=variables, quiet=True, timeout=timeout, **options)
        return record(self.command(scenario), options)
