import sys
from pathlib import Path

import click

from gpudiag.cli.options import json_option
from gpudiag.cli.stderr import remark


@click.command("inspect")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("-k", "--kernel", metavar="PATTERN", help="Show in full the kernels whose name contains or fits this.")
@click.option("-t", "--target", metavar="GFX", help="Only code that runs on this GPU, such as gfx90a.")
@click.option("--isa", is_flag=True, help="Disassemble, with branch labels and source lines.")
@click.option("--ir", is_flag=True, help="Print the LLVM IR.")
@json_option
def command(file: Path, kernel: str | None, target: str | None, isa: bool, ir: bool, as_json: bool) -> None:
    """List the kernels in a code object, bundle, executable, library, archive or directory.

    \b
      gpudiag inspect ./app
      gpudiag inspect librocblas.so --target gfx90a --kernel 'gemv*float*'
      gpudiag inspect kernel.hsaco --kernel saxpy --isa

    In the list, `arguments` gives each argument's size in bytes, or p for a pointer.
    """
    from gpudiag.codeobject.inspection import Inspection
    from gpudiag.errors import GpudiagError

    def complain(error: GpudiagError) -> None:
        sys.stdout.flush()
        remark(error)

    if file.suffix == ".zip":  # others do not pay for these imports
        from gpudiag.capture.store import is_capture, open_capture

        bundle = open_capture(file) if is_capture(file) else None  # unpacked for as long as it is held
        file = bundle.directory if bundle else file
    inspection = Inspection(file, kernel, target, isa=isa, ir=ir, on_error=complain)
    if as_json:
        sys.stdout.buffer.writelines(inspection.json())
    else:
        sys.stdout.writelines(inspection.text())
    if inspection.errors:
        sys.exit(GpudiagError.exit_status)
