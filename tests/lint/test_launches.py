from gpudiag.analyzers.lint.check import lint
from gpudiag.capture.events import Gpu, Identity, KernelSymbol
from gpudiag.capture.layout import DispatchFlag
from gpudiag.capture.records import Dispatch, Header, Queue
from gpudiag.capture.run import Run
from gpudiag.capture.store import create_capture
from gpudiag.capture.writer import process_bytes
from tests.support.running import gpudiag

# Each is legal on an H100.
LAUNCHES = {
    "plain": {"grid": (100, 1, 1), "workgroup": (256, 1, 1)},
    "one_warp": {"grid": (100, 1, 1), "workgroup": (32, 1, 1)},
    "large_tile": {"grid": (100, 1, 1), "workgroup": (256, 1, 1), "lds": 100_000},
    "long_grid": {"grid": (1 << 24, 1, 1), "workgroup": (512, 1, 1)},
}


def cuda_capture(folder):
    create_capture(Run(), folder)
    symbols = [KernelSymbol(id=index, name=name) for index, name in enumerate(LAUNCHES, 1)]
    dispatches = [
        (Dispatch(number, kernel=(number - 1) % 4 + 1, queue=1, flags=DispatchFlag.GRID_IN_GROUPS, **shape), b"")
        for number, shape in enumerate([*LAUNCHES.values()] * 1000, 1)
    ]
    events = [Identity(vendor="nvidia"), Gpu(index=0, target="sm_90", wavefront_size=32), *symbols]
    (folder / "1.rec").write_bytes(process_bytes(Header(pid=1, dispatches=4000), events, [Queue(1)], dispatches))
    return folder


def test_a_cuda_capture_against_amd_gpus(tmp_path):
    def found(target):
        return {(finding.kernel, finding.rule) for finding in lint(tmp_path, target).findings}

    cuda_capture(tmp_path)
    everywhere = {("long_grid", "launch-limit")}
    assert found("gfx942") == everywhere | {("large_tile", "launch-limit"), ("one_warp", "half-wavefront")}
    assert found("gfx950") == everywhere | {("one_warp", "half-wavefront")}
    assert found("gfx1100") == everywhere | {("large_tile", "launch-limit")}
    text = gpudiag("lint", tmp_path, "--target", "gfx942", status=1).stdout
    assert "LDS 100,000 bytes; the limit is 65,536 (1,000 launches)" in text
    assert "--target gfx942" in gpudiag("lint", tmp_path, status=2).stderr


def test_a_recorded_sample(sample_capture):
    errors = [finding for finding in lint(sample_capture("column_reduce").path).findings if finding.severity == "error"]
    assert {finding.rule for finding in errors} == {"launch-limit"}
    assert errors[0].kernel.startswith("column_reduce<float>")
