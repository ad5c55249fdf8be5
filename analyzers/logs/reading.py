"""Reads a whole log, and chooses the first cause among its messages."""

import io
from collections import Counter
from collections.abc import Callable
from typing import BinaryIO

from gpudiag.analyzers.logs.formats import Format
from gpudiag.analyzers.logs.messages import Message, Standing, interpret
from gpudiag.analyzers.logs.scan import Scanner, Surroundings

# A program that prints this many more lines after a failed call has got over it.
_SURVIVED_LINES = 200
_MOST_OF_A_KIND = 500
_LONGEST_FIELD = 1000
_IN_DETAIL = ("wave", "assertion")


class Reading:
    """A log's messages in order. The first of each standing, and of each kind that has details, keeps its context."""

    def __init__(self, stream: BinaryIO, on_progress: Callable[[int], None] | None = None) -> None:
        self.messages: list[Message] = []
        self.surroundings: dict[int, Surroundings] = {}
        self.scanner = Scanner(stream, on_progress)
        counts: Counter[tuple[Format, Standing]] = Counter()
        kept: set[object] = set()
        end, kind = 0, ""
        for sighting in self.scanner:
            if not (message := interpret(sighting)):
                continue
            # A long message holds shorter ones: a queue's abort, for one, has a status's name in it.
            if message.position < end and (message.format.role == "status" or message.kind == kind):
                continue
            if message.standing != Standing.ASIDE:
                # A status's name is matched on into the next line, in case it was cut.
                spare = len(message.fields.get("status", "").partition("\n")[2])
                end, kind = message.position + sighting.length - spare - 1, message.kind
            counts[message.format, message.standing] += 1
            if counts[message.format, message.standing] > _MOST_OF_A_KIND:
                continue
            if counts[message.format, message.standing] > 20:
                message.fields = {name: value[:_LONGEST_FIELD] for name, value in message.fields.items()}
            self.messages.append(message)
            firsts = {message.standing, message.format.role} & {*Standing, *_IN_DETAIL} - {Standing.ASIDE} - kept
            if firsts:
                kept |= firsts
                self.surroundings[message.position] = self.scanner.surroundings()

    @classmethod
    def of_text(cls, text: str) -> "Reading":
        return cls(io.BytesIO(text.encode(errors="replace")))

    def with_role(self, role: str) -> list[Message]:
        return [message for message in self.messages if message.format.role == role]

    def first(self, standing: Standing) -> Message | None:
        return next((message for message in self.messages if message.standing == standing), None)

    def first_cause(self) -> Message | None:
        gpu, refusal, reported, relayed = map(self.first, list(Standing)[:4])
        # Output and error streams are buffered apart, so a relayed error may be printed before the GPU's own report.
        failure = gpu or relayed
        later = [message for message in (failure, refusal) if message]
        if reported and any(message.line - reported.line > _SURVIVED_LINES for message in later):
            reported = None
        causes = [message for message in (failure, refusal, reported) if message]
        if causes:
            return min(causes, key=lambda message: message.position)
        return self.first(Standing.TIMEOUT) or self.first(Standing.CRASH) or self.first(Standing.TRACED)
