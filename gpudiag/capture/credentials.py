"""What looks like a credential or an address. Patterns open with fixed bytes, which keeps large binaries quick."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Literal, NamedTuple

SECRET, USER, HOST = "<secret>", "<user>", "<host>"
Place = Literal["text", "data", "names"]  # the last two are parts of a binary


class Span(NamedTuple):
    start: int
    end: int
    label: str


class _Search:
    """Compiled only once data holds its opening bytes: compiling them all takes longer than most commands."""

    def __init__(self, expression: bytes) -> None:
        opening = re.match(rb"[\w:/@ -]+(?![?*{])", expression)
        self._opening, self._expression = opening[0] if opening else b"", expression

    @cached_property
    def _pattern(self) -> re.Pattern[bytes]:
        return re.compile(self._expression)

    def finditer(self, data: bytes) -> Iterable[re.Match[bytes]]:
        return self._pattern.finditer(data) if self._opening in data else ()


# What ends a credential's name or a word in it, in lower case. `--max-tokens` and `--tokenizer` are not among them.
_KEYWORDS = (
    "token", "secret[a-z]{0,12}", "pass(?:w(?:or)?d[a-z]{0,12}|phrase|code)?", "pwd", "key", "cred(?:entials?|s)?",
    "auth(?:orization)?", "cookies?", "session[_-]?id", "webhook", "sig(?<![a-z]sig)(?:nature)?", "pat(?<![a-z]pat)",
    "dsn", "bearer", "pw(?<![a-z]pw)",
)  # fmt: skip
_NAME_END = r"(?![a-z])[\w-]{0,40}+"
_SECRET_NAME = re.compile(f"(?:{'|'.join(_KEYWORDS)})(?![a-z])", re.IGNORECASE)
_SURELY_SECRET = re.compile(r"(?:passw(?:or)?d|passphrase|secret|api[_-]?key)$", re.IGNORECASE)
_SCHEME = r"(?:(?:bearer|basic|token|apikey) +)?"
_ASSIGNED = r"""\\?["']?[ \t]{0,40}+(?:=>|:=|[=:])[ \t]{0,40}+"""
_LIST = r"""\[ ?\\?["']([^]\n\0]{3,4000})["'] ?\]"""
_VALUE = (
    r"""(?:\\"(?!%)([^"\n\0]{3,4000}?)\\"|"(?!%)((?>(?:[^"\\\n\0]|\\.){3,4000}))"|\\?'(?!%)([^'\n\0]{3,4000})'"""
    rf"""|{_LIST}|(?![=:%<{{(])([^\0- "',;&\x7f]{{4,}}))"""
)
_IN_LOWER_CASE = [
    _Search(expression.encode())
    for expression in (
        *(rf"{word}{_NAME_END}(?:{_ASSIGNED}{_SCHEME}{_VALUE}|>([^<\n\0]{{3,400}})</)" for word in _KEYWORDS),
        *(rf"{plural}{_ASSIGNED}{_LIST}" for plural in ("tokens", "keys")),
        r"bearer +([\w.~+/=-]{8,})",
        r"://([!-.0-~]{1,600})@",
        r"://([\w.%+-]{0,100}+:(?!\d+[/ ])[!-~]{1,200}?(?: [!-~]{1,40}?){0,3}?)@",  # a password that was not escaped
        r"hooks\.slack\.com/([!-~]+)",
        r"/api/webhooks/([!-~]+)",
    )
]
_FLAG = _Search(rf"(?<![\w-])-[\w-]{{0,40}}?(?:{'|'.join(_KEYWORDS)}){_NAME_END} +(?!-){_VALUE}".encode())
_ISSUED = [
    _Search(rf"{prefix}(?<![A-Za-z0-9]{prefix}){rest}".encode())
    for prefix, rest in (
        ("gh", r"[pousr]_[A-Za-z0-9]{16,}"),
        ("github_pat_", r"\w{16,}"),
        ("gl", r"(?:pat|rt|dt|cbt)-[\w-]{12,}"),
        ("hf_", r"[A-Za-z0-9]{16,}"),
        ("sk", r"(?:-|_live_|_test_)[\w-]{16,}"),
        ("xox", r"[a-z]-[\w-]{10,}"),
        ("AKIA", r"[A-Z0-9]{12,}"),
        ("ASIA", r"[A-Z0-9]{16,}"),
        ("AIza", r"[\w-]{30,}"),
        ("ya29", r"\.[\w.-]{20,}"),
        ("nvapi-", r"[\w-]{20,}"),
        ("npm_", r"[A-Za-z0-9]{30,}"),
        ("pypi-", r"[\w-]{30,}"),
        ("eyJ", r"[\w-]{8,2000}+\.[\w-]{4,}+(?:\.[\w-]+)?"),
        ("-----BEGIN ", r"[A-Z ]{0,30}PRIVATE KEY[^\0]{0,8000}?(?:-----END [A-Z ]{1,40}-----|(?=\0)|\Z)"),
    )
]
_MAIL = _Search(rb"@[a-z0-9][a-z0-9-]{2,60}(?:\.[a-z0-9-]{1,60}){0,6}\.(?:com|org|net|edu|gov|[a-z]{2})(?!\w)")
_MAILBOX = re.compile(rb"[\w.+-]{2,64}\Z")
_LONG_WORD = _Search(rb"(?<![\w+-])(?!.?_Z[A-Z0-9])([\w+-]{20,}+={0,2})")  # a mangled name is none
_LONG_FOLDER = _Search(rb"/(?<![\x80-\xff]/)([\w+-]{20,}+)")  # in MessagePack, a length of 47 is a slash too
_MIXED = re.compile(rb"[A-Za-z0-9+]{16,}")
_CLASSES = bytes(49 if 48 <= byte < 58 else 65 if 65 <= byte < 91 else 97 for byte in range(256))
_BASE64_KEY = _Search(rb"(?<![\w+/.-])[A-Za-z0-9+][A-Za-z0-9+/]{39,}+={0,2}(?![\w.-])")
_HEX_KEY = _Search(rb"(?<![a-z0-9])(?:[0-9a-f]{32,}+|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})(?![a-z0-9])")
_BEHIND_A_LOGIN = _Search(rb"://[!-.0-~]{1,600}@([a-z0-9][\w.-]*)")
_GROUPS = rb"[0-9a-f]{1,4}(?::[0-9a-f]{1,4})"
_REMOTES = [
    (_Search(rb"://(?:[!-.0-~]{1,600}@)?(?!localhost\b)([a-z0-9][\w.-]*)"), HOST),
    (_Search(rb"(?<![\w./@:-])([a-z_][\w.-]{0,40}:[!-.0-?A-~]{3,200})@[a-z0-9]"), SECRET),
    (_Search(rb"(?<![\w:.])(?=[a-f]{0,3}\d)(%s{7}|%s{0,5}::%s{0,5})(?![\w:])" % ((_GROUPS,) * 3)), HOST),
    (_Search(rb"(?<![^\0\s=:'\"])~([a-z_][\w.-]*)/"), USER),
    (_Search(rb"(?<![\w./-])(?!127\.|0\.)((?:\d{1,3}\.){3}\d{1,3})(?![\w.-])"), HOST),
    (_Search(rb"(?<![\w./@-])([a-z_][\w.-]{0,40})@[a-z0-9][\w.-]*(?=[:\s]|\Z)"), USER),
    (_Search(rb"(?<![\w./@-])[a-z_][\w.-]{0,40}@([a-z0-9][\w.-]*)(?=[:\s]|\Z)"), HOST),
]
_HOST_OPTION = re.compile(
    r"(?:^|[_-])(?:host(?:s|name)?|nodelist|addr|endpoint|comm_id|server)$|^-(?-i:H|w)$", re.IGNORECASE
)
_USER_OPTION = re.compile(r"(?:^|[_.-])(?:user(?:name| id)?|login|logname|account)$|^-u$", re.IGNORECASE)
# In JSON, YAML or a connection string.
_FIELD = re.compile(r"""(?<![\w.-])((?i:user id)|[\w.-]{1,60}+)["']?(?: *= *|: +|:(?=["']))["']?([\w.@-]+)""")


def credentials_in(data: bytes, lowered: bytes, place: Place) -> Iterator[Span]:
    """In code, hashes and public addresses are the compiler's own. Among names, so are words that look random."""
    for pattern in _IN_LOWER_CASE:
        yield from (Span(*found.span(found.lastindex or 0), SECRET) for found in pattern.finditer(lowered))
    for pattern in _ISSUED:
        yield from (Span(*found.span(), SECRET) for found in pattern.finditer(data))
    yield from (Span(*found.span(1), HOST) for found in _BEHIND_A_LOGIN.finditer(lowered))
    for found in _MAIL.finditer(lowered):
        if mailbox := _MAILBOX.search(lowered, max(found.start() - 64, 0), found.start()):
            yield Span(mailbox.start(), found.end(), USER)
    for found in (_LONG_FOLDER if place == "names" else _LONG_WORD).finditer(data):
        if any(map(_looks_random, _MIXED.findall(found[1]))):
            yield Span(*found.span(1), SECRET)
    if place != "text":
        return
    yield from (Span(*found.span(found.lastindex or 0), SECRET) for found in _FLAG.finditer(lowered))
    yield from (Span(*found.span(), SECRET) for found in _BASE64_KEY.finditer(data) if _looks_random(found[0]))
    yield from (Span(*found.span(), SECRET) for found in _HEX_KEY.finditer(lowered))
    for pattern, label in _REMOTES:
        yield from (Span(*found.span(1), label) for found in pattern.finditer(lowered))


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def is_surely_secret(option: str) -> bool:
    """Whatever follows it is a credential, however short. `--pass 3` and `--key id` are not."""
    return bool(_SURELY_SECRET.search(option))


def named_in_command(words: list[str], depth: int = 0) -> Iterator[tuple[str, str]]:
    """Each value that its option shows to be a secret, a user or a host, with that label."""
    for program, before, word in zip(["", "", *words], ["", *words], words, strict=False):
        name, equals, value = word.partition("=")
        if equals and re.fullmatch(r"[\w.+-]+", name):
            yield from named_in_variables({name: value})
        if re.fullmatch(r"-[\w.-]+", before) and not word.startswith("--" if is_surely_secret(before) else "-"):
            yield from named_in_variables({before: word})
        if (line := re.fullmatch(r"([\w.-]+): +(.+)", word)) and is_secret_name(line[1]):  # a header, or YAML
            yield line[2], SECRET
        for field, said in _FIELD.findall(word):
            yield from named_in_variables({} if is_secret_name(field) else {field: said})
        if before == "-p" or re.match(r"-p\w", word):  # a password, where it is no port, partition or plugin
            value = word if before == "-p" else word[2:]
            if "sshpass" in program + before or re.fullmatch(r"(?=.*\d)(?=.*[A-Za-z])[^/\s]{7,}", value):
                yield value, SECRET
        if " " in word and depth < 2:
            yield from named_in_command(words_of(word), depth + 1)


def named_in_variables(variables: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for name, value in variables.items():
        if is_secret_name(name):
            yield value, SECRET
        elif _HOST_OPTION.search(name) and "/" not in value and ": " not in value:
            hosts = re.split(r";| \w+=", value)[0]  # the rest of a connection string is other fields
            yield from ((host, HOST) for host in re.findall(r"(?<![\w:.-])[A-Za-z][\w.-]*", hosts))
        elif _USER_OPTION.search(name) and (name != "-u" or ":" in value):
            user, _, password = value.partition(":")
            yield from ((user, USER), (password, SECRET))


def words_of(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError:
        return line.split()


def _looks_random(word: bytes) -> bool:
    """Digits, capitals and small letters in turns: `Conv2dBackwardWeights` changes class far less often."""
    classes = word.translate(_CLASSES)
    turns = classes.count(b"aA") + classes.count(b"a1") + classes.count(b"A1") + classes.count(b"1A")
    return len(set(classes)) == 3 and turns >= 0.27 * len(word)
