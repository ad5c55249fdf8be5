import sys

import click

from gpudiag.cli.options import json_option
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

    progress = _show_progress if sys.stderr.isatty() else None
    if log != "-":
        verdict = explain(log, progress)
    else:
        if sys.stdin.isatty():
            click.echo("Paste the log, then press Ctrl-D.", err=True)
        verdict = explain_file(sys.stdin.buffer, "standard input", progress)
    if progress:
        click.echo("\r\x1b[K", err=True, nl=False)
    if as_json:
        from gpudiag.report.json import json_document, verdict_json

        click.echo(json_document(verdict=verdict_json(verdict)))
    else:
        from gpudiag.report.text import print_verdict

        print_verdict(verdict, sys.stdout)


def _show_progress(size: int) -> None:
    if size >= _QUIET_BYTES and size % _STEP_BYTES == 0:
        click.echo(f"\r\x1b[KRead {byte_size(size)}", err=True, nl=False)
