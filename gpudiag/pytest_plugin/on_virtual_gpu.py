"""Starts pytest again on a virtual GPU, since test modules look for a GPU as they are collected."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gpudiag.errors import GpudiagError, shell_status
from gpudiag.pytest_plugin.command import pytest_command

_OUTER_VARIABLES = "GPUDIAG_PYTEST_OUTER"


def restart_if_needed(config: pytest.Config) -> None:
    """Does not return if it has run pytest again."""
    if _OUTER_VARIABLES in os.environ or config.option.help or config.option.version:
        return
    from gpudiag.virtual.gpu import VirtualGpu
    from gpudiag.virtual.settings import VirtualSettings

    if capturing := config.pluginmanager.getplugin("capturemanager"):
        capturing.stop_global_capturing()
    command = [*pytest_command(config), *map(str, config.invocation_params.args)]
    try:
        with VirtualGpu(VirtualSettings.parse(config.option.gpudiag_virtual)) as gpu:
            variables = gpu.environment(os.environ, command)
            outer = {name: os.environ.get(name) for name in variables if os.environ.get(name) != variables[name]}
            status = _run(command, variables | {_OUTER_VARIABLES: json.dumps(outer)}, config.invocation_params.dir)
    except GpudiagError as error:
        raise pytest.UsageError(f"gpudiag: {error}") from None
    sys.exit(shell_status(status))


def outer_variables() -> dict[str, str | None]:
    """What undoes this process's virtual GPU: each child gets one of its own."""
    return {_OUTER_VARIABLES: None, **json.loads(os.environ.get(_OUTER_VARIABLES, "{}"))}


def _run(command: list[str], variables: dict[str, str], directory: Path) -> int:
    with subprocess.Popen(command, env=variables, cwd=directory) as inner:
        # The terminal gives Ctrl-C to both.
        handlers = {signal.SIGINT: signal.SIG_IGN, signal.SIGTERM: lambda *_: inner.terminate()}
        earlier = {number: signal.signal(number, handler) for number, handler in handlers.items()}  # type: ignore[arg-type]
        try:
            return inner.wait()
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)
