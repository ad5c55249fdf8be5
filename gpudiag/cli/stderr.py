"""What commands tell the user beside their answer: remarks, and a line of progress."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from gpudiag.text import printable

CLEAR_LINE = "\r\x1b[K"


def remark(text: object) -> None:
    print(f"gpudiag: {printable(str(text))}", file=sys.stderr, flush=True)


@contextmanager
def progress_line() -> Iterator[Callable[[str], None]]:
    """Each text replaces the one before, and the last is wiped. Only a terminal gets any."""
    terminal, shown = sys.stderr.isatty(), False

    def show(text: str) -> None:
        nonlocal shown
        if terminal:
            shown = True
            click.echo(CLEAR_LINE + text, err=True, nl=False)

    try:
        yield show
    finally:
        if shown:
            show("")
