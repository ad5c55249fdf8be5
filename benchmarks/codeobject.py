"""`gpudiag inspect` beside LLVM's tools. Needs Debian's librocsparse0, librocrand1 and llvm-22."""

import shlex
import tempfile
from pathlib import Path

from benchmarks.measure import GPUDIAG, LIBRARIES, Cost, measure, show
from gpudiag.codeobject.code_object import CodeObject
from gpudiag.codeobject.containers import scan

SMALL = Path(__file__).parent.parent / "tests/codeobject/data/v5_hip_gfx90a_g.hsaco"
EXTRACT = "llvm-objdump-22 --offloading library"


def llvm(library: Path, then: str) -> Cost:
    """llvm-objdump writes every image beside its input, so it gets a link in a folder of its own."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "library").symlink_to(library)
        return measure(["sh", "-c", f"{EXTRACT} && {then}"], runs=3, cwd=folder)


def middle_kernel(library: Path) -> str:
    codes = [code for code in scan(library) if isinstance(code, CodeObject) and code.processor == "gfx90a"]
    return next(code.kernels[0].name for code in codes[len(codes) // 2 :] if code.kernels)


def compare(library: Path, has_targets: bool) -> None:
    def row(task: str, ours: Cost, theirs: Cost, target: str, met: bool) -> None:
        ratio = f"{theirs} ({theirs.seconds / ours.seconds:.1f} times as long)"
        show(f"{task}, {library.name}", ours, ratio, *((target, met) if has_targets else ()))

    theirs = llvm(library, "llvm-readelf-22 --notes library.*amdgcn*")
    for task, options in (("List kernels", []), ("List kernels as JSON", ["--json"])):
        ours = measure([GPUDIAG, "inspect", library, *options])
        met = theirs.seconds >= 5 * ours.seconds and theirs.megabytes >= 10 * ours.megabytes
        row(task, ours, theirs, "5 times as fast, a tenth of the memory", met)

    kernel = shlex.quote(name := middle_kernel(library))
    holder = f"$(grep -lF {kernel} library.*gfx90a* | head -1)"
    theirs = llvm(library, f"llvm-objdump-22 --disassemble-symbols={kernel} {holder}")
    ours = measure([GPUDIAG, "inspect", library, "--target", "gfx90a", "--kernel", name, "--isa"])
    row("One kernel's ISA", ours, theirs, "5 times as fast", theirs.seconds >= 5 * ours.seconds)


def main() -> None:
    for task, options, peer in (
        ("List a small file", [], ["llvm-readelf-22", "--notes"]),
        ("ISA with source lines, small file", ["--isa"], ["llvm-objdump-22", "-d", "-l"]),
    ):
        ours = measure([GPUDIAG, "inspect", SMALL, *options], runs=9)
        show(task, ours, measure([*peer, SMALL]), "under 150 ms", ours.seconds < 0.15)
    compare(LIBRARIES / "librocrand.so.1", has_targets=False)
    compare(LIBRARIES / "librocsparse.so.0", has_targets=True)


if __name__ == "__main__":
    main()
