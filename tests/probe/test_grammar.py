"""The parsers in C: selectors, and argument sizes in a code object's metadata."""

import ctypes
import random
import re
import subprocess

import pytest

from gpudiag.native import native_library
from tests.support.binaries import DATA, code_object
from tests.support.probed import PROGRAMS, SOURCES, compile_c, slow


def error_in(selector):
    check = ctypes.CDLL(str(native_library("rocm"))).gpudiag_selector_error
    check.restype = ctypes.c_char_p
    return (check(selector.encode()) or b"").decode(errors="replace")


@pytest.mark.parametrize(
    ("selector", "cause"),
    [
        ("k#", "N, N-M or N-"),
        ("k#3-2", "ends before it starts"),
        ("#99999999999999999999", "N, N-M or N-"),
        ("reduce<float>", "mangled names"),
        ("a b", "mangled names"),
        ("lists/kernels.txt", "write @FILE"),
        ("rank=x:k", "'rank='"),
        ("rank=1:", "name is missing"),
        ("k[0-", "never closed"),
        ("@/no/such/file", "No such file"),
        ("@/", "Is a directory"),
        ("@/dev/zero", "over 16 MiB"),
    ],
)
def test_a_bad_term_is_named_with_its_cause(selector, cause):
    assert error_in(f"good,{selector}").startswith(f"'{selector}': ")
    assert cause in error_in(selector)


@pytest.mark.parametrize(("text", "encoding", "cause"), [("k", "utf-16", "not UTF-8"), ("@x", "utf-8", "stand alone")])
def test_a_bad_file(tmp_path, text, encoding, cause):
    (tmp_path / "list").write_text(text, encoding)
    assert cause in error_in(f"@{tmp_path}/list")


def is_good(term):
    parts = re.fullmatch(r"(rank=\d+:)?(?P<glob>[^#/=: ]+(/[\da-f]{1,16})?)?(#(?P<first>\d+)(-(?P<last>\d*))?)?", term)
    if not parts or not parts["first"]:
        return bool(parts and parts["glob"])
    return 1 <= int(parts["first"]) <= int(parts["last"] or parts["first"])


def test_random_selectors_are_judged_as_the_documented_grammar_judges_them():
    chance = random.Random(1)
    pieces = ["rank=1:", "rank=", "k", "*", "/", "/ab", "#", "#", "0", "2", "7", "-", ",", " ", ":"]
    for _ in range(5000):
        selector = "".join(chance.choices(pieces, k=chance.randint(1, 6)))
        terms = filter(None, map(str.strip, selector.split(",")))
        assert (not error_in(selector)) == all(map(is_good, terms)), selector


@pytest.fixture(scope="module")
def fuzzer(built):
    sources = [SOURCES / "grammar.c", SOURCES / "table.c", SOURCES / "rocm/metadata.c"]
    options = ["-D_GNU_SOURCE", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-iquote", SOURCES]
    return compile_c(PROGRAMS / "fuzz.c", built / "fuzz", *options, *sources)


@slow
@pytest.mark.parametrize("target", ["selectors", "table"])
def test_random_input_under_sanitizers(fuzzer, target):
    assert subprocess.run([fuzzer, target, "200000"]).returncode == 0


@slow
def test_argument_sizes_agree_with_the_python_reader_and_survive_damage(fuzzer):
    compared = 0
    for path in sorted(DATA.glob("v[3-6]*.hsaco")):
        for kernel in code_object(path.name).kernels[:2]:
            sizes = subprocess.check_output([fuzzer, "metadata", "300", path, kernel.name]).split()
            assert list(map(int, sizes)) == [slot.size for slot in kernel.slots if not slot.hidden], path
            compared += 1
    assert compared
