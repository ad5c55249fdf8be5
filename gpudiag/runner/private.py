"""Remembers which words of a capture came from private variables: a bundle may be made in another environment."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import msgspec

from gpudiag.capture.credentials import is_secret_name
from gpudiag.capture.directory import OUTPUT_FILE, Capture, write_whole
from gpudiag.capture.manifest import PRIVATE_FILE
from gpudiag.errors import GpudiagError
from gpudiag.text import as_text

_NAMES = ("HOME", "USER", "LOGNAME")
_SHORTEST = 6


def note_private_variables(capture: Capture, variables: Mapping[str, str]) -> None:
    """A credential is noted only if the capture holds it already: in a command, a variable, the output or code."""
    private = {name: as_text(variables[name]) for name in _NAMES if name in variables}
    secrets = {as_text(name): as_text(value) for name, value in variables.items() if is_secret_name(name)}
    secrets = {
        name: value for name, value in secrets.items() if len(value) >= _SHORTEST and name not in ("PWD", "OLDPWD")
    }
    with suppress(OSError, GpudiagError):
        for held in _held_by(capture) if secrets else ():
            private |= {name: value for name, value in secrets.items() if value.encode() in held}
    with suppress(OSError):
        write_whole(capture.directory / PRIVATE_FILE, msgspec.json.encode(private))


def _held_by(capture: Capture) -> Iterator[bytes]:
    yield "\0".join([*capture.run.command, capture.run.directory]).encode(errors="replace")
    for path in [*capture.files(OUTPUT_FILE), *capture.files("code/*")]:
        yield path.read_bytes()
    for identity in (process.identity for process in capture.processes):
        yield "\0".join([*identity.command, identity.directory, *identity.variables.values()]).encode(errors="replace")
