"""From a log to a verdict."""

import re
from collections.abc import Callable
from typing import BinaryIO

from gpudiag.analyzers.logs import wording
from gpudiag.analyzers.logs.cleaning import name_at, unprefixed
from gpudiag.analyzers.logs.extract import add_site, assertion_of, site_in
from gpudiag.analyzers.logs.messages import Message, Standing
from gpudiag.analyzers.logs.reading import Reading
from gpudiag.analyzers.logs.runners import failed_tests, tests_around
from gpudiag.analyzers.logs.scan import Surroundings
from gpudiag.analyzers.verdict import ProcessLabel, Verdict
from gpudiag.codeobject.names import demangle, short_name
from gpudiag.text import counted, listed

# One failure may be told in several messages, which lie within this many lines of each other.
_ONE_EVENT = 40
_TRAPS = (0x1016, 710, 719)
_NOT_A_KERNEL = re.compile(r"operator\(\)|lambda|_call_with_frames|^(?:unknown|<module>|)$")
_MOST_TESTS_NAMED = 5


def explain_text(text: str) -> Verdict:
    """The verdict on a log that is already in memory."""
    return _judge(Reading.of_text(text))


def explain_stream(stream: BinaryIO, on_progress: Callable[[int], None] | None = None) -> Verdict:
    """The verdict on a log of any size. `on_progress` is told how many bytes have been read."""
    return _judge(Reading(stream, on_progress))


def _judge(reading: Reading) -> Verdict:
    cause, failed = reading.first_cause(), failed_tests(reading)
    verdict = _failure(reading, cause, failed) if cause else _no_failure(reading)
    if others := [test for test in failed if test not in verdict.tests]:
        more = f", and {len(others) - _MOST_TESTS_NAMED:,} more" if len(others) > _MOST_TESTS_NAMED else ""
        verdict.notes.append(f"Failed, with no sign that this is why: {', '.join(others[:_MOST_TESTS_NAMED])}{more}.")
    if reading.scanner.given_up:
        verdict.notes.append("Some wordings occur thousands of times in this log, and only their first were read.")
    return verdict


def _no_failure(reading: Reading) -> Verdict:
    harmless = [message for message in reading.messages if message.status]
    cautions = [f"Line {message.line:,}: {message.says}" for message in reading.with_role("caution")[:1]]
    return Verdict(
        kind="none",
        confidence="likely",
        summary=f"No GPU failure appears in {counted(reading.scanner.lines, 'line')}.",
        next_step="If something did go wrong on the GPU, record it: gpudiag run -- COMMAND",
        notes=cautions + [f"Taken as harmless: {phrase}." for phrase in wording.folded(harmless)],
    )


def _failure(reading: Reading, cause: Message, failed: list[str]) -> Verdict:
    around, verdict = reading.surroundings[cause.position], wording.verdict_of(cause)
    near = [message for message in reading.messages if abs(message.line - cause.line) <= _ONE_EVENT]
    told = [message for message in near if _tells_of(message, cause)]
    _add_details(verdict, cause, told, reading)
    verdict.gpu = _gpu(reading, cause, near)
    if cause.pid or cause.rank is not None:
        verdict.process = ProcessLabel(pid=cause.pid, rank=cause.rank)
    named = _named_kernel(cause, told, near)
    _add_launches(verdict, cause, around, named)
    if named and not verdict.kernel and verdict.kind not in ("api-error", "host-crash", "no-code-for-gpu"):
        _take_named_kernel(verdict, named)
    if cause.standing in (Standing.GPU, Standing.RELAYED):
        _add_place(verdict, cause, reading)
    if not verdict.next_step:
        verdict.next_step = wording.next_step(cause, verdict.confidence == "proved")
    _add_the_rest(verdict, cause, reading)
    verdict.tests = tests_around(around.before(1 << 16), around.after(1 << 16), failed)
    verdict.lines = sorted(set(verdict.lines))
    return verdict


def _tells_of(message: Message, cause: Message) -> bool:
    """Whether it is another account of the same event."""
    same_process = None in (message.pid, cause.pid) or message.pid == cause.pid
    return message.kind == cause.kind and message.standing == cause.standing and same_process


def _add_details(verdict: Verdict, cause: Message, told: list[Message], reading: Reading) -> None:
    if verdict.kind == "memory-fault":
        verdict.address = next((found for found in map(wording.address_of, [cause, *told]) if found is not None), None)
        if verdict.address is not None and verdict.address < 1 << 16:
            verdict.summary = "The GPU used a null pointer, or an address next to null."
    printed = next((one.status for one in told if one.status and one.format.role == "queue"), None)
    if printed and not verdict.status:
        verdict.status, verdict.status_code = printed.name, printed.code
    library = next((one.word("library") for one in told if one.word("library")), "")
    if verdict.kind == "host-crash" and library:
        verdict.summary = f"The program crashed on the CPU, in {library}, and the log shows no error from the GPU."
    if cause.standing == Standing.REPORTED and not verdict.call:
        traced = [
            one for one in reading.with_role("returned") if one.position < cause.position and one.kind == cause.kind
        ]
        codes = [
            one
            for one in traced
            if one.standing == Standing.TRACED and one.status and one.status.code == verdict.status_code
        ]
        verdict.call = next((one.call for one in [*codes[-1:], *told] if one.call), None)
    facts = (message.says for message in reading.with_role("fact") if message.format.says)
    verdict.evidence += list(dict.fromkeys(facts))[:4]


def _gpu(reading: Reading, cause: Message, near: list[Message]) -> str | None:
    """Only where the log leaves no doubt which GPU it was."""
    targets: dict[object, str] = {}
    current = next((one.number("node") for one in near if one.format.source == "llama.cpp" and one.word("node")), None)
    for message in reading.messages:
        if version := message.word("version"):
            major, minor, stepping = map(int, version.split("/"))
            targets[version] = f"gfx{major}{minor:x}{stepping:x}"
        elif message.word("target") and current in (None, message.number("number")):
            targets[message.line] = message.word("target")
    found = {cause.word("target")} if cause.word("target") else {name.partition(":")[0] for name in targets.values()}
    return found.pop() if len(found) == 1 else None


def _named_kernel(cause: Message, told: list[Message], near: list[Message]) -> Message | None:
    """A message in which the runtime itself names a kernel for this failure."""
    facts = [one for one in near if one.format.role == "fact"]
    # XLA names the launch that returned the error, and a relayed error is an earlier launch's.
    if cause.standing == Standing.REFUSAL:
        facts = [one for one in facts if one.format.source == "XLA" and _adjoins(one, cause)]
    else:
        facts = [one for one in facts if one.format.source != "XLA" and cause.standing != Standing.REPORTED]
    # Profilers print "Kernel Name:" too, but no packet after it.
    facts = [one for one in facts if one.format.source != "HIP" or "VGPU" in one.word("kernel") or _adjoins(one, cause)]
    facts.sort(key=lambda one: abs(one.line - cause.line))
    for message in [cause, *told, *facts]:
        if message.format.role != "wave" and (name := name_at(message.fields.get("kernel", ""))) and name[0] != "<":
            return message
    return None


def _adjoins(message: Message, cause: Message) -> bool:
    return abs(message.line - cause.line) <= 2 or 0 < cause.position - message.position < 400


def _take_named_kernel(verdict: Verdict, named: Message) -> None:
    verdict.kernel = demangle(name_at(named.fields["kernel"])).removeprefix("void ")
    verdict.confidence = "likely"
    verdict.lines.append(named.line)
    if verdict.kind != "launch-refused":
        verdict.evidence.append("The runtime named this kernel, which is its best guess when several were running.")


def _add_launches(verdict: Verdict, cause: Message, around: Surroundings, named: Message | None) -> None:
    """The analyzers are loaded only for a log that gives them something to work on."""
    if cause.standing not in (Standing.GPU, Standing.REFUSAL, Standing.RELAYED):
        return
    before = around.before()
    if (
        named
        or verdict.kind == "no-code-for-gpu"
        or re.search("hip-api|ShaderName|LaunchKernel|Dispatch Header", before)
    ):
        from gpudiag.analyzers.logs.launches import add_launches

        add_launches(verdict, cause, named, around, before, unprefixed(around.after(1 << 13)))


def _add_place(verdict: Verdict, cause: Message, reading: Reading) -> None:
    """Older runtimes end an assertion with a write to null, so that fault counts as a trap too."""
    trapped = cause.kind == "device-assert" or verdict.address == 0 or (cause.status and cause.status.code in _TRAPS)
    for message in reading.with_role("assertion")[:1] if trapped else ():
        assertion = assertion_of(message)
        verdict.kind, verdict.address, verdict.source = "device-assert", None, assertion.source or None
        verdict.summary = f"A kernel's assertion failed: {assertion.text}"
        verdict.next_step = "Check the kernel's arguments, and the data behind them, against the assertion."
        verdict.lines.append(message.line)
        verdict.evidence += [f"It failed first in {assertion.workitem}."] if assertion.workitem else []
        statuses = (one.status for one in reading.messages if one.format.role in ("queue", "status"))
        if not verdict.status and (status := next((one for one in statuses if one and one.code in _TRAPS), None)):
            verdict.status, verdict.status_code = status.name, status.code
        if verdict.confidence != "proved" and not _NOT_A_KERNEL.search(assertion.function):
            _take_asserting_function(verdict, assertion.function)
    if verdict.kind != "hang" and (site := site_in(reading)):
        add_site(verdict, site)
        verdict.lines.append(reading.with_role("wave")[0].line)


def _take_asserting_function(verdict: Verdict, function: str) -> None:
    """The compiler spells a signature otherwise than the demangler does, so only the bare names are compared."""
    launches = verdict.suspects
    own = [launch for launch in launches if _bare(launch.kernel) == _bare(function)]
    verdict.kernel, verdict.confidence = own[0].kernel if own else function, "likely"
    verdict.dispatch = own[0] if len(own) == 1 else None
    verdict.candidates = own if len(own) > 1 else [] if own else launches
    if not own:
        verdict.notes.append("The name is that of the function with the assertion, which a kernel may have called.")


def _bare(signature: str) -> str:
    return short_name(signature).partition("<")[0].rpartition("::")[2]


def _add_the_rest(verdict: Verdict, cause: Message, reading: Reading) -> None:
    rest = [one for one in reading.messages if one.standing != Standing.ASIDE and one.line not in verdict.lines]
    verdict.echoes = wording.folded([one for one in rest if one.position > cause.position])
    earlier = [one for one in rest if one.position < cause.position and one.kind != cause.kind]
    if earlier := [one for one in earlier if one.standing in (Standing.REPORTED, Standing.TRACED)]:
        verdict.evidence.append(f"Earlier, the program went on after {listed(wording.folded(earlier))}.")
