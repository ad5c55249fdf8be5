import os
import sys
from pathlib import Path

import click

from gpudiag.cli.options import json_option


@click.command("lint")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("-t", "--target", metavar="GFX", help="The GPU that it should run on, such as gfx942 or gfx90a:xnack-.")
@click.option("--all", "everything", is_flag=True, help="List every finding, not the first ten of each rule.")
@json_option
def command(file: Path, target: str | None, everything: bool, as_json: bool) -> None:
    """Find porting hazards in FILE: a program, library or code object, or a capture, which adds real launch shapes.

    \b
      gpudiag lint ./app
      gpudiag lint libmine.so --target gfx942
      gpudiag lint .gpudiag/20270102-101500 --target gfx942    (also one recorded on CUDA)

    The exit status is 1 if any finding is an error.
    """
    from gpudiag.analyzers.lint.check import lint

    on_terminal = sys.stderr.isatty()
    try:
        linted = lint(file, target, _show_progress if on_terminal else None)
    finally:
        if on_terminal:
            click.echo("\r\x1b[K", err=True, nl=False)
    if as_json:
        from gpudiag.report.json import json_document

        click.echo(json_document(findings=linted.findings, kernels=linted.kernels, notes=linted.notes))
    else:
        from gpudiag.report.lint import lint_lines

        click.echo("\n".join(lint_lines(linted, everything)), color=False if os.environ.get("NO_COLOR") else None)
    sys.exit(1 if linted.failed else 0)


def _show_progress(done: int, total: int) -> None:
    click.echo(f"\r\x1b[KChecked {done:,} of {total:,} code objects", err=True, nl=False)
