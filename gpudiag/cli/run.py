import sys
from pathlib import Path

import click

from gpudiag.cli.options import memcheck_option, output_option, timeout_option, virtual_option


@click.command("run", context_settings={"allow_interspersed_args": False})
@output_option
@virtual_option
@timeout_option
@memcheck_option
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
    from gpudiag.cli.telling import record_and_tell
    from gpudiag.runner.record import RunOptions

    controls = {f"GPUDIAG_{name.upper()}": selector for name, selector in selectors.items() if selector is not None}
    options = RunOptions(output=output, virtual=virtual, timeout=timeout, memcheck=memcheck, ir=ir, controls=controls)
    recording, verdict = record_and_tell(list(words), options)
    sys.exit(error_exitcode if error_exitcode and verdict and verdict.failed else recording.status)
