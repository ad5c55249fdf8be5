"""Remembers which words of a capture came from private variables: a bundle may be made in another environment."""

from collections.abc import Mapping
from contextlib import suppress

import msgspec

from gpudiag.capture.credentials import is_secret_name
from gpudiag.capture.directory import OUTPUT_FILE, Capture, write_whole
from gpudiag.capture.manifest import PRIVATE_FILE
from gpudiag.text import as_text

_NAMES = ("HOME", "USER", "LOGNAME")
_SHORTEST = 6


def note_private_variables(capture: Capture, variables: Mapping[str, str]) -> None:
    """A credential is noted only if the capture holds it already, in the command, the directory or the output."""
    private = {name: as_text(variables[name]) for name in _NAMES if name in variables}
    secrets = {as_text(name): as_text(value) for name, value in variables.items() if is_secret_name(name)}
    secrets = {
        name: value for name, value in secrets.items() if len(value) >= _SHORTEST and name not in ("PWD", "OLDPWD")
    }
    with suppress(OSError):
        output = (capture.directory / OUTPUT_FILE).read_text(errors="replace") if secrets else ""
        said = "\0".join([*capture.run.command, capture.run.directory, output])
        private |= {name: value for name, value in secrets.items() if value in said}
        write_whole(capture.directory / PRIVATE_FILE, msgspec.json.encode(private))
