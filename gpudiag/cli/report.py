import sys
from pathlib import Path

import click

from gpudiag.cli.options import capture_argument, json_option


@click.command("report")
@capture_argument
@json_option
def command(capture: Path | None, as_json: bool) -> None:
    """Show the verdict of CAPTURE, a directory or a bundle. The default is the latest.

    \b
      gpudiag report
      gpudiag report crash.zip --json
    """
    from gpudiag.analyzers.diagnosis import diagnose
    from gpudiag.capture.store import open_capture
    from gpudiag.report.json import json_document, verdict_json
    from gpudiag.report.text import print_verdict

    opened = open_capture(capture)
    verdict = diagnose(opened)
    if as_json:
        click.echo(json_document(verdict=verdict_json(verdict)))
    else:
        print_verdict(verdict, sys.stdout, opened.path)
