"""Runs a sample while two more streams are given harmless work around each of its launches."""

import runpy
import sys

from gpudiag.samples import _hip

SOURCE = "__global__ void bystander(float* values) { values[threadIdx.x] += 1; }"
launch, crowd = _hip.launch, []


def stir():
    if not crowd:
        [kernel] = _hip.build(SOURCE, "bystander")
        crowd.extend((kernel, _hip.malloc(64), _hip.new_stream()) for _ in range(2))
    for kernel, values, stream in crowd * 3:
        launch(kernel, 1, 64, values, stream=stream)


def launch_among_others(*arguments, **options):
    stir()
    launch(*arguments, **options)
    stir()


_hip.launch = launch_among_others
runpy.run_module(f"gpudiag.samples.{sys.argv[1]}", run_name="__main__", alter_sys=True)
