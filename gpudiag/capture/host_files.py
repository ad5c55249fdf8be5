"""Facts that come from the recording machine's own files, remembered in host.json so that they travel."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from gpudiag.errors import GpudiagError

HOST_FILE = "host.json"


class HostFacts(msgspec.Struct):
    frames: dict[str, dict[int, tuple[str, str]]] = {}  # file, offset: function and "file:line", each "" if unknown
    targets: dict[str, list[str]] = {}  # file: the targets that it has code for


class HostFiles:
    """Opens a file that the capture names only if the capture was made here."""

    def __init__(self, facts: HostFacts, save: Callable[[bytes], None] | None) -> None:
        self.facts = facts
        self._save = save

    def frames(self, path: str, offsets: list[int]) -> list[tuple[str, str]]:
        known = self.facts.frames.get(path, {})
        if (missing := [offset for offset in offsets if offset not in known]) and self._may_open(path):
            from gpudiag.codeobject.host_lines import host_frames

            known = self.facts.frames[path] = known | dict(zip(missing, host_frames(Path(path), missing), strict=True))
            self._remember()
        return [known.get(offset, ("", "")) for offset in offsets]

    def targets(self, path: str) -> list[str]:
        if path not in self.facts.targets and self._may_open(path):
            from gpudiag.codeobject.containers import targets_in

            with suppress(GpudiagError, OSError):
                self.facts.targets[path] = targets_in(Path(path))
                self._remember()
        return self.facts.targets.get(path, [])

    def _may_open(self, path: str) -> bool:
        return self._save is not None and Path(path).is_file()

    def _remember(self) -> None:
        if self._save:
            with suppress(OSError):  # a read-only capture is still a capture
                self._save(msgspec.json.encode(self.facts))
