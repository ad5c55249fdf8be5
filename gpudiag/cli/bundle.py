from pathlib import Path

import click

from gpudiag.cli.options import capture_argument
from gpudiag.cli.stderr import progress_line


@click.command("bundle")
@capture_argument
@click.option(
    "-o",
    "--output",
    "path",
    type=click.Path(path_type=Path),
    metavar="FILE.zip",
    help="Where to write it.  [default: gpudiag-CAPTURE.zip]",
)
@click.option("--dry-run", is_flag=True, help="List what would go in, and write nothing.")
@click.option("--no-code", is_flag=True, help="Leave out binaries, ISA and IR.")
@click.option("--with-output", is_flag=True, help="Add all that the program printed, redacted.")
@click.option("--with-source", is_flag=True, help="Add the source lines that the ISA comes from.")
@click.option("--with-buffers", is_flag=True, help="Add the buffers that `run --snapshot` saved, NOT redacted.")
def command(
    capture: Path | None,
    path: Path | None,
    dry_run: bool,
    no_code: bool,
    with_output: bool,
    with_source: bool,
    with_buffers: bool,
) -> None:
    """Pack CAPTURE, by default the latest, into one redacted zip of at most 25 MB for a bug report.

    \b
      gpudiag bundle -o crash.zip
      gpudiag bundle --dry-run --no-code
      gpudiag report crash.zip            on any machine
    """
    from gpudiag.bundle.listing import packed_text
    from gpudiag.bundle.pack import BundleOptions, write_bundle
    from gpudiag.capture.store import open_capture

    if no_code and with_source:
        raise click.UsageError("--with-source goes into the code, which --no-code leaves out")

    options = BundleOptions(code=not no_code, output=with_output, source=with_source, buffers=with_buffers)
    with progress_line() as show:
        packed = write_bundle(open_capture(capture), path, options, dry_run, lambda step: show(f"gpudiag: {step}…"))
    click.echo(packed_text(packed))
