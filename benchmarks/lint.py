"""`gpudiag lint` beside llvm-objdump, which only disassembles: the first step of any check by hand or by grep."""

import shutil
import tempfile
from pathlib import Path

from benchmarks.measure import GPUDIAG, LIBRARIES, measure, show
from gpudiag.codeobject.code_object import CodeObject
from gpudiag.codeobject.containers import scan

SMALL = Path(__file__).parents[1] / "tests/codeobject/data/v5_hip_gfx90a.hsaco"
CASES = [(SMALL, None), (LIBRARIES / "librocrand.so.1", None), (LIBRARIES / "librocsparse.so.0", "gfx1030")]
CASES += [(LIBRARIES / "librocsparse.so.0", None)]


def disassembly(path: Path, target: str | None) -> str:
    """Of the code objects, already taken out of the library."""
    if not (objdump := shutil.which("llvm-objdump-22")):
        return ""
    with tempfile.TemporaryDirectory() as folder:
        codes = [code for code in scan(path) if isinstance(code, CodeObject) and target in (None, code.processor)]
        files = [Path(folder, str(number)) for number in range(len(codes))]
        for file, code in zip(files, codes, strict=True):
            file.write_bytes(code.data)
        return f"llvm-objdump -d: {measure([objdump, '-d', *files], runs=1).seconds * 1000:,.0f} ms"


def main() -> None:
    cases = [(path, target) for path, target in CASES if path.exists()]
    # All of ours first: a child's peak memory starts from that of this process.
    costs = [
        measure([GPUDIAG, "lint", path, *["--target", target or ""] * bool(target)], runs=1) for path, target in cases
    ]
    for (path, target), cost in zip(cases, costs, strict=True):
        too_long = "sparse" in path.name and not target
        show(f"lint {path.name} {target or ''}".strip(), cost, "" if too_long else disassembly(path, target))


if __name__ == "__main__":
    main()
