"""Damaged binaries give a result or a parse error. GPUDIAG_FUZZ_SEEDS=FIRST-LAST makes a long run of it."""

import gzip
import os
import random
import resource
import struct
import subprocess
import sys

import pytest
import zstandard

from gpudiag.codeobject import listing
from gpudiag.codeobject.arguments import decode_arguments
from gpudiag.codeobject.blob import ParseError
from gpudiag.codeobject.code_object import CodeObject
from gpudiag.codeobject.containers import scan_bytes
from gpudiag.codeobject.inspection import inspect
from gpudiag.codeobject.ir import IrModule, embedded_modules
from gpudiag.codeobject.isa import isa_text
from gpudiag.codeobject.names import demangle
from gpudiag.errors import GpudiagError
from tests.codeobject.test_containers import ANSWERS, SMALL, kpack
from tests.support.binaries import DATA, code_object, kernel_named

GOOD = [(DATA / name).read_bytes() for name in ANSWERS] + [kpack("none"), kpack("zstd-per-kernel")]
EXTREMES = [0, 1, 0x7F, 0xFF, 0xFFFF, 2**31 - 1, 2**31, 2**32 - 1, 2**40, 2**63 - 1, 2**63, 2**64 - 1]


def mutate(data, rng):
    data = bytearray(data)
    if rng.random() < 0.1:
        return bytes(data[: rng.randrange(len(data))])
    for _ in range(rng.choice([1, 1, 2, 8, 40])):
        # Headers and tables lie at the two ends.
        at = rng.choice([rng.randrange(700), len(data) - 1 - rng.randrange(1500), *rng.sample(range(len(data)), 3)])
        size = rng.choice([1, 1, 2, 4, 8])
        at -= at % size
        value = rng.choice([rng.choice(EXTREMES), rng.getrandbits(64), data[at] + rng.choice([-1, 1])])
        data[at : at + size] = (value % 256**size).to_bytes(size, "little")
    return bytes(data)


def exercise(code, rng):
    listing.Table().rows(code, code.kernels)
    embedded_modules(code)
    for kernel in rng.sample(code.kernels, min(2, len(code.kernels))):
        listing.kernel_json(code, kernel)
        listing.details(code, kernel)
        for argument in decode_arguments(code, kernel, rng.randbytes(300)):
            argument.text(), argument.json_value()
        isa_text(code, kernel).encode()
    return code.segments, code.relocations, code.variables


def errors_of(seed):
    rng = random.Random(seed)
    for found in scan_bytes(mutate(rng.choice(GOOD), rng), "damaged"):
        try:
            if isinstance(found, CodeObject):
                exercise(found, rng)
            elif isinstance(found, GpudiagError):
                yield found
        except GpudiagError as error:
            yield error


def test_mutated_files_give_results_or_parse_errors():
    first, last = map(int, os.environ.get("GPUDIAG_FUZZ_SEEDS", "1-500").split("-"))
    errors = [error for seed in range(first, last + 1) for error in errors_of(seed)]
    assert len(errors) > (last - first) // 10
    for error in errors:
        named = isinstance(error, ParseError) and str(error).startswith("damaged") and "(offset 0x" in str(error)
        assert named or "cannot disassemble" in str(error)


@pytest.mark.parametrize("seed", range(4))
def test_damaged_bitcode_gives_text_or_a_parse_error(seed):
    data = b"BC\xc0\xde" + mutate((DATA / "ir_llvm9_gfx900.bc").read_bytes(), random.Random(seed))[4:]
    for found in scan_bytes(data, "damaged"):
        try:
            assert "target triple" in found.text if isinstance(found, IrModule) else isinstance(found, ParseError)
        except ParseError as error:
            assert error.file == "damaged"


def test_damaged_dwarf_never_loses_the_arguments():
    good = code_object("v5_hip_gfx90a_g.hsaco")
    sections = [section for section in good.elf.sections if section.name.startswith(".debug_")]
    for seed in range(60):
        rng, data = random.Random(seed), bytearray(good.data)
        section = rng.choice(sections)
        for _ in range(rng.choice([1, 5, 50])):
            data[section.offset + rng.randrange(rng.choice([min(32, section.size), section.size]))] = rng.getrandbits(8)
        code = CodeObject(data)
        arguments = decode_arguments(code, kernel_named(code, "by_value"), bytes(80) + struct.pack("<Q", 0x1234))
        assert [argument.offset for argument in arguments] == [0, 8, 48, 52, 64, 80]
        assert arguments[-1].value == 0x1234


@pytest.mark.parametrize(
    ("victim", "left"),
    [(b"\xaeamdhsa.kernels", 3), (b"\x7fELF\x02\x01\x01\x40", 3), (b"CCOB", 2), (b"\x28\xb5\x2f\xfd", 2)],
)
def test_one_damaged_part_does_not_hide_the_others(tmp_path, victim, left):
    library = tmp_path / "lib.so"
    library.write_bytes((DATA / "libhost_mixed.so").read_bytes().replace(victim, b"\xc1" * len(victim), 1))
    found = inspect(library)
    assert len(found["code_objects"]) == left
    assert len(found["errors"]) == 1
    assert found["errors"][0].startswith(f"{library}: ")


def test_a_library_that_is_cut_short_shows_what_is_left():
    data = (DATA / "libhost_mixed.so").read_bytes()
    error, *found = scan_bytes(data[: data.rindex(b"\x7fELF") + 100], "lib.so")
    assert "cut short" in str(error)
    assert [code.target for code in found] == ["gfx1201", "gfx942", "gfx906"]


def test_a_line_table_cannot_claim_endless_empty_entries():
    good = code_object("v5_hip_gfx90a_g.hsaco")
    data, formats = bytearray(good.data), good.elf.section(".debug_line").offset + 30
    data[formats : formats + 9] = b"\0" + b"\xff" * 7 + b"\x7f"
    entry = good.entry_address(good.kernel("saxpy"))
    assert good.source_at(entry)
    assert CodeObject(data).source_at(entry) is None


def test_a_name_that_would_spell_terabytes_stays_mangled():
    name = "_Z1f1A1BIS_S_E" + "".join(f"S0_IS{digit}_S{digit}_E" for digit in "123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ")
    assert demangle(name[:25]) == "f(A, B<A, A>, B<B<A, A>, B<A, A>>)"
    assert demangle(name) == name


def test_deep_nesting_is_refused():
    data = SMALL
    for _ in range(20):
        data = gzip.compress(data)
    assert ["nest more than" in str(found) for found in scan_bytes(data, "x")] == [True]


def test_a_decompression_bomb_is_refused_in_little_memory(tmp_path):
    with zstandard.open(tmp_path / "bomb", "wb") as bomb:
        for _ in range(600):
            bomb.write(bytes(1 << 20))
    result = subprocess.run(
        [sys.executable, "-m", "gpudiag", "inspect", tmp_path / "bomb"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (400 << 20, 400 << 20)),
    )
    assert (result.returncode, result.stderr.count("\n")) == (125, 1)
    assert "expands past" in result.stderr
