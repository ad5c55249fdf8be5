import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpudiag.cli.options import output_option, virtual_option

if TYPE_CHECKING:
    from gpudiag.analyzers.verdict import Verdict
    from gpudiag.runner.record import Recording, RunOptions


@click.command("run", context_settings={"allow_interspersed_args": False})
@output_option
@virtual_option
@click.option("--timeout", type=click.FloatRange(0, min_open=True), metavar="S", help="End it after S seconds.")
@click.option("--memcheck", is_flag=True, help="With --virtual: check each access against the exact bytes allocated.")
@click.option("--ir", is_flag=True, help="Make run-time compilers keep their IR, for `gpudiag dump`.")
@click.option("--skip", metavar="SEL", help="Do not run these dispatches.")
@click.option("--serialize", metavar="SEL", help="Wait before and after these dispatches.")
@click.option("--stop-after", metavar="SEL", help="End the process once this dispatch has finished.")
@click.option("--stacks", metavar="SEL", help="Keep the native stack of these dispatches.")
@click.option("--snapshot", metavar="SEL", help="Save the buffers of these dispatches, for `gpudiag replay`.")
@click.option("--error-exitcode", type=click.IntRange(1, 255), metavar="N", help="Exit with N if a failure is found.")
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(
    words: tuple[str, ...],
    output: Path | None,
    virtual: str | None,
    timeout: float | None,
    memcheck: bool,
    ir: bool,
    error_exitcode: int | None,
    **selectors: str | None,
) -> None:
    """Record COMMAND, and print the verdict on stderr. Its streams and exit status pass through.

    \b
      gpudiag run -- python train.py
      gpudiag run --timeout 600 -- mpirun -n 8 ./solver
      gpudiag run --skip '*reduce*#3' -- ./app

    SEL is a comma-separated list of GLOB (on the mangled name), GLOB#3-7 (those launches of that kernel)
    and #120-130 (dispatch numbers).
    """
    from gpudiag.runner.record import RunOptions

    controls = {f"GPUDIAG_{name.upper()}": selector for name, selector in selectors.items() if selector is not None}
    options = RunOptions(output=output, virtual=virtual, timeout=timeout, memcheck=memcheck, ir=ir, controls=controls)
    recording, verdict = record_and_tell(list(words), options)
    sys.exit(error_exitcode if error_exitcode and verdict and verdict.failed else recording.status)


def record_and_tell(
    words: list[str], options: "RunOptions", to_stdout: bool = False
) -> "tuple[Recording, Verdict | None]":
    """The verdict is None if the capture cannot be read, which must not hide how the workload ended."""
    from gpudiag.cli.telling import Teller
    from gpudiag.runner.record import record

    teller = Teller(sys.stdout if to_stdout else sys.stderr)
    recording = record(words, options, on_start=teller.prepare, on_error=teller.tell_early)
    return recording, teller.tell(recording.capture)
