import pytest

from gpudiag.analyzers.limits import Request, launch_limits
from gpudiag.capture.events import Gpu
from gpudiag.codeobject.metadata import Kernel


def broken(target, grid=(1024, 1, 1), workgroup=(64, 1, 1), lds=0, scratch=0, **kernel):
    described = Kernel(symbol="k.kd", **kernel) if kernel else None
    gauges = launch_limits(Request(grid, workgroup, lds, scratch), Gpu(index=0, target=target), described)
    return [gauge.name for gauge in gauges if gauge.broken]


@pytest.mark.parametrize("target", ["gfx803", "gfx900", "gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1201"])
def test_each_limit_is_broken_one_past_it(target):
    assert broken(target, grid=(2**32 - 1, 1, 1), workgroup=(1024, 1, 1), lds=65536) == []
    assert broken(target, workgroup=(32, 33, 1)) == ["work-group size"]
    assert broken(target, grid=(1, 2**32, 1)) == ["grid"]
    assert broken(target, grid=(0, 1, 1)) == ["dimensions"]
    assert broken(target, lds=65537) == ["LDS"]
    assert broken(target, scratch=1 << 22) == ["scratch"]
    assert broken(target, workgroup=(129, 1, 1), max_workgroup_size=128) == ["launch bounds"]


@pytest.mark.parametrize(
    ("target", "lanes", "vgprs", "fits"),
    [("gfx803", 64, 65, 768), ("gfx900", 64, 256, 256), ("gfx90a", 64, 129, 768), ("gfx1030", 32, 256, 512)],
)
def test_registers_bound_the_group(target, lanes, vgprs, fits):
    assert broken(target, workgroup=(fits, 1, 1), vgprs=vgprs, wavefront_size=lanes) == []
    assert broken(target, workgroup=(fits + 1, 1, 1), vgprs=vgprs, wavefront_size=lanes) == ["registers"]


def test_limits_differ_by_gpu():
    assert broken("gfx950", lds=160 << 10) == []
    assert (broken("gfx90a", workgroup=(1, 1, 128)), broken("sm_90", workgroup=(1, 1, 128))) == ([], ["dimensions"])
    assert (broken("sm_90", grid=(2**36, 1, 1)), broken("sm_90", grid=(64, 65536, 1))) == ([], ["grid"])
