from pathlib import Path

import click

from gpudiag.cli.options import capture_argument
from gpudiag.cli.stderr import remark


@click.command("dump")
@capture_argument
@click.option(
    "-o",
    "--output",
    metavar="DIR",
    default="gpudiag-dump",
    show_default=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to write. No file there is overwritten.",
)
@click.option("-k", "--kernel", metavar="PATTERN", help="The kernels whose name contains or fits this.")
@click.option("--all", "everything", is_flag=True, help="Every kernel that was launched.")
@click.option(
    "--search",
    metavar="DIR",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Also look here for IR, such as a build directory with --save-temps files.",
)
def command(capture: Path | None, output: Path, kernel: str | None, everything: bool, search: tuple[Path, ...]) -> None:
    """Write the failed kernel's binary (.hsaco), ISA (.s) and IR (.ll). CAPTURE defaults to the latest.

    For an NVIDIA kernel these are .cubin, .sass (with nvdisasm) and .ptx.

    \b
      gpudiag dump -o crash
      gpudiag dump .gpudiag/20270102-101500 --kernel reduce -o crash
      gpudiag dump --all --search build -o kernels
    """
    from gpudiag.capture.store import open_capture
    from gpudiag.report.dump import dump
    from gpudiag.text import printable

    if kernel and everything:
        raise click.UsageError("give --kernel or --all, not both")
    dumped = dump(
        open_capture(capture),
        output,
        kernel,
        everything=everything,
        search=search,
        on_file=lambda path: print(printable(str(path)), flush=True),
    )
    for note in dumped.notes:
        remark(note)
