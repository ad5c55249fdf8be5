"""Finds the known messages in a log of any size, in one pass and in constant memory.

One automaton looks for every format's opening words at once. Only the few kilobytes around a hit are ever cleaned
and matched, so neither the length of the log nor that of a line reaches a regular expression.
"""

import re
from collections import Counter, deque
from collections.abc import Callable, Iterator
from functools import cache
from typing import BinaryIO

from ahocorasick_rs import BytesAhoCorasick
from msgspec import Struct

from gpudiag.analyzers.logs import templates
from gpudiag.analyzers.logs.cleaning import plain, unprefixed
from gpudiag.analyzers.logs.formats import FORMATS, Format

BLOCK = 1 << 18
_HISTORY_BLOCKS = 4
_BEHIND, _AHEAD = 2048, 8192
_OVERLAP = 512  # an anchor that straddles two blocks lies within this many bytes
_LOOKS_PER_WORDING = 40
_LOOKS_PER_ANCHOR = 4000
_LAUNCH = templates.squeezed(b"ShaderName :")
_SKIPPABLE = re.compile(b"[%s]*" % re.escape(templates.IGNORED))


class Surroundings(Struct, frozen=True):
    """The megabyte or so of a log around a position."""

    blocks: tuple[bytes, ...]
    offset: int  # of the position in them
    earlier_launches: int  # how many the log traced before the first block

    def before(self, size: int = _HISTORY_BLOCKS * BLOCK * 2) -> str:
        return plain(b"".join(self.blocks)[max(self.offset - size, 0) : self.offset])

    def lines_before(self) -> int:
        return b"".join(self.blocks).count(b"\n", 0, self.offset)

    def after(self, size: int = BLOCK) -> str:
        return plain(b"".join(self.blocks)[self.offset : self.offset + size])


class Sighting(Struct, frozen=True):
    format: Format
    fields: dict[str, str]
    line: int
    position: int
    before: str  # with its prefixes
    text: str  # from the anchor on
    length: int  # of the match in `text`


@cache
def _anchors() -> dict[bytes, list[Format]]:
    grouped: dict[bytes, list[Format]] = {}
    for form in FORMATS:
        grouped.setdefault(templates.anchor(form.template), []).append(form)
    return grouped


@cache
def _before(expression: str) -> re.Pattern[str]:
    return re.compile(rf"(?:{expression})[mMkK\[\s]{{0,3}}\Z")


class Scanner:
    """Iterating gives each message in order. `surroundings` belongs to the latest one."""

    def __init__(self, stream: BinaryIO, on_progress: Callable[[int], None] | None = None) -> None:
        self._stream = stream
        self._on_progress = on_progress
        self._looks: Counter[bytes] = Counter()
        self._wordings: dict[bytes, int] = {}
        self._history: deque[tuple[bytes, int]] = deque(maxlen=_HISTORY_BLOCKS + 1)
        self._ahead = b""
        self._offset = 0
        self.size = 0
        self.lines = 0
        self.launches = 0
        self.given_up: list[bytes] = []
        self._watch(list(_anchors()))

    def __iter__(self) -> Iterator[Sighting]:
        block = self._stream.read(BLOCK)
        while block:
            self._ahead = self._stream.read(BLOCK)
            self._history.append((block, self.launches))
            yield from self._scan(block)
            self.size += len(block)
            self.lines += block.count(b"\n") + (not self._ahead and not block.rstrip(b"\0").endswith(b"\n"))
            if self._on_progress:
                self._on_progress(self.size)
            block = self._ahead

    def surroundings(self) -> Surroundings:
        blocks = [block for block, _ in self._history]
        return Surroundings((*blocks, self._ahead), sum(map(len, blocks[:-1])) + self._offset, self._history[0][1])

    def _watch(self, anchors: list[bytes]) -> None:
        self._watched = anchors
        self._exceptions = [
            tuple(templates.squeezed(form.unless.encode()) for form in _anchors()[anchor] if form.unless)
            for anchor in anchors
        ]
        self._automaton = BytesAhoCorasick(anchors)

    def _scan(self, block: bytes) -> Iterator[Sighting]:
        own = templates.squeezed(block)
        squeezed = own + templates.squeezed(self._ahead[:_OVERLAP])
        self.launches += squeezed.count(_LAUNCH, 0, len(own) + len(_LAUNCH) - 1)
        hits = self._fresh_hits(squeezed, len(own))
        if not hits:
            return
        behind = self._history[-2][0][-_BEHIND:] if len(self._history) > 1 else b""
        data = behind + block + self._ahead[:_AHEAD]
        offset, passed, line = len(behind), 0, self.lines + 1
        for start, anchor in hits:
            found = _advance(data, offset, start - passed)
            line += data.count(b"\n", offset, found)
            offset, passed, self._offset = found, start, found - len(behind)
            before = plain(data[max(offset - _BEHIND, 0) : offset])
            text = unprefixed(plain(data[offset : offset + _AHEAD]))
            for form in _anchors()[anchor]:
                if read := _read(form, before, text):
                    yield Sighting(form, read[0], line, self.size + self._offset, before, text, read[1])

    def _fresh_hits(self, squeezed: bytes, end: int) -> list[tuple[int, bytes]]:
        """Leaves out what has been seen often in the same words, so that a flood costs little and hides nothing."""
        hits, wordings, watched, exceptions = [], self._wordings, self._watched, self._exceptions
        for index, start, stop in self._automaton.find_matches_as_indexes(squeezed, overlapping=True):
            if start >= end or squeezed.endswith(exceptions[index], 0, start):
                continue
            wording = squeezed[start - 16 if start > 16 else 0 : stop + 24].translate(None, b"abcdef")
            if (seen := wordings.get(wording, 0)) < _LOOKS_PER_WORDING:
                if self._looks[watched[index]] < _LOOKS_PER_ANCHOR:
                    wordings[wording] = seen + 1
                    self._looks[watched[index]] += 1
                    hits.append((start, watched[index]))
        if spent := [anchor for anchor in watched if self._looks[anchor] >= _LOOKS_PER_ANCHOR]:
            self.given_up += spent
            self._watch([anchor for anchor in watched if anchor not in spent])
        return sorted(hits)


def _advance(data: bytes, offset: int, count: int) -> int:
    """The offset of the byte that is `count` further on once `data` is squeezed."""
    while True:
        skipped = _SKIPPABLE.match(data, offset)
        offset = skipped.end() if skipped else offset
        if not count:
            return offset
        stretch = data[offset : offset + count]
        offset += count
        count -= len(templates.squeezed(stretch))


def _read(form: Format, before: str, text: str) -> tuple[dict[str, str], int] | None:
    if not (match := templates.pattern(form.template).match(text)):
        return None
    fields = match.groupdict()
    if form.before:
        # Only an assertion has much in front of it: a path and a C++ signature.
        reach = 1200 if form.role == "assertion" else 240
        if not (earlier := _before(form.before).search(unprefixed("\n" + before)[-reach:])):
            return None
        fields |= earlier.groupdict()
    return {name: value for name, value in fields.items() if value is not None}, match.end()
