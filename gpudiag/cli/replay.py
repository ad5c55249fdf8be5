import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from gpudiag.cli.options import capture_argument, json_option

_QUIET_SECONDS, _SECONDS_BETWEEN_LINES = 0.5, 5


@click.command("replay")
@capture_argument
@click.option("--dispatch", type=click.IntRange(1), metavar="N", help="Replay this dispatch, not the failed one.")
@click.option("--pid", type=click.IntRange(1), metavar="PID", help="Take it from this process.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    metavar="S",
    help="Give up once no work-group has finished for S seconds. [default: 120; 5 for a recorded hang]",
)
@json_option
def command(capture: Path | None, dispatch: int | None, pid: int | None, timeout: float | None, as_json: bool) -> None:
    """Run the failed dispatch of CAPTURE again on the CPU, checking every access.

    It needs no GPU, no ROCm and not the program. CAPTURE is a directory or a bundle; the default is the latest.

    \b
      gpudiag replay crash.zip
      gpudiag replay --dispatch 41 --json
    """
    from gpudiag.capture.store import open_capture
    from gpudiag.report.json import json_document, verdict_json
    from gpudiag.report.replay import replay
    from gpudiag.report.text import print_verdict

    opened = open_capture(capture)
    with _progress() as progress:
        verdict = replay(opened, dispatch, pid, timeout, progress)
    if as_json:
        click.echo(json_document(verdict=verdict_json(verdict)))
    else:
        print_verdict(verdict, sys.stdout)


@contextmanager
def _progress() -> Iterator[Callable[[int, int, int], None]]:
    """Nothing for a quick replay. Then a line that updates on a terminal, and elsewhere one every few seconds."""
    terminal, started = sys.stderr.isatty(), time.monotonic()
    due, shown = started + (_QUIET_SECONDS if terminal else _SECONDS_BETWEEN_LINES), False

    def show(number: int, done: int, total: int) -> None:
        nonlocal due, shown
        if (now := time.monotonic()) >= due:
            due, shown = now + (0.1 if terminal else _SECONDS_BETWEEN_LINES), True
            line = f"gpudiag: replaying dispatch {number}: {done:,} of {total:,} work-groups, {now - started:.0f} s"
            click.echo(f"\r{line}\033[K" if terminal else line, err=True, nl=not terminal)

    try:
        yield show
    finally:
        if shown and terminal:
            click.echo("\r\033[K", err=True, nl=False)
