"""PTX out of fat binaries. data/*.fatbin are nvcc 13's for data/two_kernels.cu, in each --compress-mode."""

import contextlib
import random
import struct
from pathlib import Path

import pytest

from gpudiag.codeobject.blob import Blob
from gpudiag.codeobject.cuda import ptx_in_entry
from gpudiag.errors import GpudiagError

DATA = Path(__file__).parent / "data"


def entry(mode):
    fatbin = (DATA / f"{mode}.fatbin").read_bytes()
    return fatbin[struct.unpack_from("<H", fatbin, 6)[0] :]


@pytest.mark.parametrize("mode", ["speed", "size"])
def test_compressed_ptx_equals_the_plain(mode):
    plain = ptx_in_entry(Blob(entry("none"), "none"))
    assert b".entry _Z6squarePf(" in plain and b"\0" not in plain
    assert len(entry(mode)) < len(plain) and ptx_in_entry(Blob(entry(mode), mode)) == plain


@pytest.mark.parametrize("mode", ["none", "speed", "size"])
def test_damage_gives_text_or_our_own_error(mode):
    chance = random.Random(1)
    for _ in range(300):
        data = bytearray(entry(mode))
        data[chance.randrange(120)] = chance.randrange(256)
        with contextlib.suppress(GpudiagError):
            assert len(ptx_in_entry(Blob(data[: chance.choice([None, chance.randrange(len(data))])], mode))) < 1 << 20
