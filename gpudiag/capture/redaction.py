"""Takes user names, host names, home paths and credentials out of text, records and binaries."""

import os
import pwd
import re
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, Literal, TypeVar, get_origin

from msgspec import Struct
from msgspec.structs import fields, replace

from gpudiag.capture import credentials
from gpudiag.capture.credentials import HOST, SECRET, USER, Place, Span

HOME, SCRIPT = "~", "<script>"
Value = TypeVar("Value")

_HOMES = [re.compile(rb"/%s/[^\0- /:;,=\"'`)\\\x7f]+" % place) for place in (rb"home\d{0,2}", b"users")]
# Names that are also everyday words of a path, a message or a program.
_EVERYDAY = frozenset(
    """
    root user users admin guest test tests runner build builder worker node host server master main login compute
    ubuntu debian fedora centos linux docker nvidia cuda rocm python torch kernel memory device queue data work
    local default nobody dispatch gpudiag code true false none null name size args kind type value offset
    symbol target version group global private debug text
    """.split()  # noqa: SIM905
)
_SHORTEST_NAME, _SHORTEST_SECRET, _UNMISTAKABLE = 4, 4, 7
_NAME_FIELDS = frozenset({"kernel", "symbol", "selector", "code", "hash", "arguments"})
_BLANK = bytes(byte if byte == ord("/") else ord("x") for byte in range(256))


class Redactor:
    """Teach it first, then use it. `vocabulary` is the program's own names, which are never changed.

    A name that is short, everyday or in the vocabulary goes only where it stands as a name: as a folder of a path,
    beside an `@`, or as a whole argument or value.
    """

    def __init__(self, vocabulary: Iterable[str] = ()) -> None:
        self._vocabulary = _encoded("\n".join(name for name in vocabulary if "/" not in name)).lower()
        self._known: dict[bytes, str] = {}
        self._redacted: dict[str, str] = {}

    def learn(self, value: str, label: str) -> None:
        value = value.rstrip("/") if label == HOME else value
        if len(value) < (_SHORTEST_SECRET if label == SECRET else 1) or value in ("localhost", USER, HOST, HOME):
            return
        self._known.setdefault(_encoded(value).lower(), label)
        self._redacted.clear()
        self.__dict__.pop("_rules", None)
        if label == HOST and "." in value and not value[0].isdigit():
            first, _, domain = value.partition(".")
            self.learn(first, HOST)
            self.learn(domain if "." in domain else "", HOST)

    def learn_this_machine(self) -> None:
        """Also the credentials in this environment: the workload had them too, and may have passed them on."""
        self.learn(socket.gethostname(), HOST)
        self.learn_account(os.getuid())
        self.learn_environment(os.environ)

    def learn_environment(self, variables: Mapping[str, str]) -> None:
        self.learn(variables.get("HOME", ""), HOME)
        for value, label in credentials.named_in_variables(variables):
            if label != SECRET or (len(value) >= 6 and not (value[0] == "/" and os.path.lexists(value))):  # as PWD is
                self.learn(value, label)

    def learn_account(self, uid: int) -> None:
        with suppress(KeyError):  # a container may run as a number with no name
            account = pwd.getpwuid(uid)
            self.learn(account.pw_name, USER)
            self.learn(account.pw_dir, HOME)

    def learn_process(self, command: list[str], variables: Mapping[str, str], paths: Iterable[str] = ()) -> None:
        """What is recognised here is then also found where nothing marks it, such as inside a binary."""
        for value, label in [*credentials.named_in_command(command), *credentials.named_in_variables(variables)]:
            self.learn(value, label)
        for value, label in (pair for said in variables.values() for pair in credentials.named_in_command([said])):
            self.learn(value, label)
        data = _encoded("\0".join([*command, *variables.values(), *paths]))
        for start, end, label in credentials.credentials_in(data, data.lower(), "text"):
            self.learn(_decoded(data[start:end]), label)
        for found in (found for home in _HOMES for found in home.findall(data.lower())):
            self.learn(_decoded(found.rpartition(b"/")[2]), USER)

    def text(self, text: str) -> str:
        if text not in self._redacted:
            data, pieces, at = _encoded(text), [], 0
            for start, end, label in self._spans(data, "text"):
                pieces += [data[at:start], label.encode()]
                at = end
            self._redacted[text] = _decoded(b"".join([*pieces, data[at:]]))
        return self._redacted[text]

    def blank(self, data: bytes, place: Place = "data") -> bytes:
        """For binaries and IR: every length and offset stays as it was."""
        blanked = bytearray(data)
        for start, end, label in self._spans(data, place):
            blanked[start:end] = data[start:end].translate(_BLANK) if label == HOME else b"x" * (end - start)
        return bytes(blanked)

    def word(self, word: str) -> str:
        """A whole argument or value, where even a short name is a name."""
        name, _, value = word.partition("=")
        if value and credentials.is_surely_secret(name) and re.fullmatch(r"[\w.+-]+", name):
            return f"{self.text(name)}={SECRET}"
        name, equals, value = self.text(word).rpartition("=")
        parts = [self._known.get(_encoded(part).lower(), part) for part in re.split("([,:])", value)]
        return name + equals + "".join(parts)

    def command(self, words: list[str]) -> list[str]:
        """A program that is given as an argument is source text."""
        python = any("python" in word.rpartition("/")[2] for word in words)

        def redacted(before: str, word: str) -> str:
            if "\n" in word or (python and re.fullmatch(r"-[BEIOPSbdqsu]*c", before)):
                return SCRIPT
            follows_an_option = re.fullmatch(r"-[\w.-]+", before) and not word.startswith("--")
            return SECRET if follows_an_option and credentials.is_surely_secret(before) else self.word(word)

        return [redacted(*pair) for pair in pairwise(["", *words])]

    def variable(self, name: str, value: str) -> str:
        return SECRET if credentials.is_secret_name(name) else self.word(value)

    def within(self, value: Value, is_name: bool = False) -> Value:
        """A copy with every string redacted, however deep.

        The names of kernels, arguments and types stay, unless they hold a path: `(lambda at /home/…)`.
        """
        copy: Any = value
        if isinstance(value, str):
            copy = value if is_name and "/" not in value else self.text(value)
        elif isinstance(value, Struct):
            copy = replace(value, **{name: self._field(value, name, is_name) for name in _open_fields(type(value))})
        elif isinstance(value, dict):
            copy = {self.within(key, is_name): self.within(item, is_name) for key, item in value.items()}
        elif isinstance(value, list | tuple):
            copy = type(value)(self.within(item, is_name) for item in value)
        redacted: Value = copy
        return redacted

    def _field(self, record: Struct, name: str, is_name: bool) -> object:
        value = getattr(record, name)
        if is_name or not value or (name in _NAME_FIELDS and not isinstance(value, dict)):
            return self.within(value, is_name=True)
        if name == "command":
            return self.command(value)
        if name == "host":
            return HOST
        if name in ("variables", "reproduce", "avoid"):
            return {self.text(key): item and self.variable(key, item) for key, item in value.items()}
        return self.within(value)

    def _spans(self, data: bytes, place: Place) -> list[Span]:
        """In order, and joined where they overlap."""
        lowered = data.lower()
        guessed = credentials.credentials_in(data, lowered, place)
        spans = [span for span in guessed if span.label != SECRET or not self._is_own(lowered[span.start : span.end])]
        spans += [Span(*found.span(), HOME) for home in _HOMES for found in home.finditer(lowered)]
        for name, find in self._rules:
            if name in lowered:
                spans += find(lowered)
        joined: list[Span] = []
        for span in sorted(spans, key=lambda span: (span.start, -span.end)):
            if joined and span.start < joined[-1].end:
                joined[-1] = joined[-1]._replace(end=max(joined[-1].end, span.end))
            else:
                joined.append(span)
        return joined

    def _is_own(self, word: bytes) -> bool:
        return word in self._vocabulary

    @cached_property
    def _rules(self) -> list[tuple[bytes, Callable[[bytes], Iterator[Span]]]]:
        return [(name, self._finder(name, label)) for name, label in self._known.items()]

    def _finder(self, name: bytes, label: str) -> Callable[[bytes], Iterator[Span]]:
        word, as_a_name = re.escape(name), False
        if label == HOME:
            expression = rb"%s(?<![\w.]%s)(?![\w.-])" % (word, word) if name.count(b"/") == 1 else word
        elif len(name) < _SHORTEST_NAME or name.isdigit() or _decoded(name) in _EVERYDAY or self._is_own(name):
            as_a_name = not (name.isdigit() and len(name) > _SHORTEST_NAME)
            expression = rb"%s(?<![a-z0-9]%s)(?![a-z0-9])" % (word, word)
        else:
            expression = word if len(name) >= _UNMISTAKABLE else rb"%s(?<![a-z]%s)(?![a-z])" % (word, word)
        pattern = re.compile(expression)

        def find(data: bytes) -> Iterator[Span]:
            places = (found.span() for found in pattern.finditer(data))
            return (Span(*place, label) for place in places if not as_a_name or _stands_as_a_name(data, *place))

        return find


def _stands_as_a_name(data: bytes, start: int, end: int) -> bool:
    before, after = data[max(start - 40, 0) : start], data[end : end + 40]
    in_a_folder = re.search(rb"/[\w.-]*\Z", before) and re.match(rb"[\w.-]*/[ -~]", after)
    ends_a_path = re.search(rb"\w\w(?:/|/[\w-]*[_-])\Z", before) and re.match(rb"[\0\s:\"']|\Z", after)
    return bool(in_a_folder or ends_a_path or re.search(rb"\w\w@\Z", before) or re.match(rb"@\w\w", after))


@cache
def _open_fields(kind: type[Struct]) -> list[str]:
    """Those that can hold the user's words."""
    return [field.name for field in fields(kind) if field.type is not int and get_origin(field.type) is not Literal]


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")


def _decoded(data: bytes) -> str:
    return data.decode(errors="replace")
