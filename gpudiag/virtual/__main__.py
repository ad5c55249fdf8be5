"""Runs a command on the virtual GPU with no recording: `python -m gpudiag.virtual [--rocm 6.3.3] gfx90a CMD...`."""

import os
import subprocess
import sys

import click

from gpudiag.errors import GpudiagError, shell_status
from gpudiag.virtual.gpu import VirtualGpu
from gpudiag.virtual.runtime import runtime_environment
from gpudiag.virtual.settings import VirtualSettings


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--rocm", metavar="VERSION", help="Use conda-forge's build of this HIP runtime.")
@click.argument("gpu")
@click.argument("command", nargs=-1, required=True)
def main(rocm: str | None, gpu: str, command: tuple[str, ...]) -> None:
    """Run COMMAND on a virtual GPU, with no recording."""
    try:
        base = runtime_environment(rocm, os.environ) if rocm else os.environ
        with VirtualGpu(VirtualSettings.parse(gpu)) as virtual:
            status = subprocess.call(command, env=virtual.environment(base, command))
    except (GpudiagError, OSError) as error:
        raise click.ClickException(str(error)) from None
    sys.exit(shell_status(status))


if __name__ == "__main__":
    main()
