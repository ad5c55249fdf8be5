import sys

import click

from gpudiag.cli.options import json_option
from gpudiag.cli.stderr import progress_line
from gpudiag.text import byte_size

_QUIET_BYTES = 64 << 20
_STEP_BYTES = 16 << 20


@click.command("explain")
@click.argument("log", default="-")
@json_option
def command(log: str, as_json: bool) -> None:
    """Give a verdict from LOG: a file, - for standard input, or a status's name or number.

    \b
      gpudiag explain ci.log
      sudo dmesg | gpudiag explain -
      gpudiag explain 0x1001
    """
    from gpudiag.analyzers.logs.source import explain, explain_file

    if log == "-" and sys.stdin.isatty():
        click.echo("Paste the log, then press Ctrl-D.", err=True)
    with progress_line() as show:

        def progress(size: int) -> None:
            if size >= _QUIET_BYTES and size % _STEP_BYTES == 0:
                show(f"Read {byte_size(size)}")

        verdict = explain_file(sys.stdin.buffer, "standard input", progress) if log == "-" else explain(log, progress)
    if as_json:
        from gpudiag.report.json import json_document, verdict_json

        click.echo(json_document(verdict=verdict_json(verdict)))
    else:
        from gpudiag.report.text import print_verdict

        print_verdict(verdict, sys.stdout)
