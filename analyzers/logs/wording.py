"""What one message says on its own, before anything else in the log is weighed."""

import re

from gpudiag.analyzers.logs.cleaning import unwrapped
from gpudiag.analyzers.logs.messages import Message, Standing
from gpudiag.analyzers.statuses import HSA_MEMORY_FAULT, queue_status_of, status_of
from gpudiag.analyzers.verdict import Verdict
from gpudiag.analyzers.wording import name_signal, sentence
from gpudiag.text import counted

_MOST_MB_ON_A_GPU = 1 << 22
_MOST_ECHOES = 8
_MANY = 20
# The driver's reasons, after which a paste may go straight on with something else.
_REASON_WORDS = (
    "Page not present or supervisor privilege|Write access to a read-only page|Execute access to a page marked NX"
    "|GPU attempted access to a host only page|(?:DRAM |SRAM )?ECC(?: failure)?"
)
_REASONS = re.compile(f"(?:(?:{_REASON_WORDS.replace(' ', ' ?')})[, ]*)+")
_NOUNS = {
    "memory-fault": "a memory fault",
    "hang": "a hang or reset",
    "device-assert": "a failed assertion",
    "launch-refused": "a refused launch",
    "no-code-for-gpu": "missing GPU code",
    "out-of-memory": "a lack of memory",
}


def verdict_of(cause: Message) -> Verdict:
    status, role = cause.status, cause.format.role
    verdict = Verdict(kind=cause.kind, confidence="unknown", summary="", next_step="", lines=[cause.line])
    if status:
        verdict.summary = sentence(status.meaning)
        if role not in ("wave", "assertion"):
            verdict.status, verdict.status_code = status.name, status.code
    if role == "fault":
        _describe_fault(verdict, cause)
    elif role == "hang":
        ecc = cause.kind == "memory-fault"
        verdict.summary = f"The driver reset the GPU after {'an uncorrectable memory error' if ecc else 'a hang'}."
        verdict.next_step = "Read dmesg: it says which process and engine caused the reset."
    elif role == "crash":
        _describe_crash(verdict, cause)
    elif role == "queue":
        _describe_queue_error(verdict, cause)
    elif cause.standing == Standing.RELAYED:
        verdict.evidence.append("The call that reported it only passed it on: the kernel was launched earlier.")
    elif status and cause.standing != Standing.GPU:
        _describe_call(verdict, cause)
    verdict.summary = cause.says or verdict.summary
    verdict.next_step = cause.format.advice or verdict.next_step
    return verdict


def next_step(cause: Message, proved: bool) -> str:
    advice = (cause.status or queue_status_of("hsa", HSA_MEMORY_FAULT)).advice
    return advice if proved else f"{advice[:-1]}; `gpudiag run -- COMMAND` finds the launch."


def name_message(message: Message) -> str:
    if message.format.role == "crash":
        return name_signal(message.format.code or 0)
    if message.format.role == "timeout":
        return "a collective's timeout"
    if message.status and message.format.role in ("queue", "status", "returned", "no-code"):
        return message.status.name
    return _NOUNS.get(message.kind, "an error")


def folded(messages: list[Message]) -> list[str]:
    """One phrase for each sort of message: `SIGABRT at line 7`. Of a flood, the scan reads only the start."""
    lines: dict[str, dict[int, None]] = {}
    for message in messages:
        lines.setdefault(name_message(message), {})[message.line] = None
    return [
        f"{name} at line {min(found):,}" + (_repeats(len(found) - 1))
        for name, found in list(lines.items())[:_MOST_ECHOES]
    ]


def _repeats(count: int) -> str:
    return " and on many more" if count >= _MANY else f" and on {counted(count, 'more line')}" if count else ""


def _reason(message: Message) -> str:
    found = _REASONS.match(unwrapped(message.fields.get("reason", "")))
    return found[0].strip(", ") if found else ""


def address_of(message: Message) -> int | None:
    """The first debug agent printed the page as 0x18DB4xxx, and NVIDIA's driver puts a _ in the middle."""
    address = message.number("address")
    if address is not None and message.word("word").startswith("xxx"):
        return address << 12
    if found := re.fullmatch(r"0x([0-9a-f]{1,8})_([0-9a-f]{8})\.?", message.word("word")):
        return int(found[1] + found[2], 16)
    return address


def _describe_fault(verdict: Verdict, cause: Message) -> None:
    verdict.summary = "The GPU touched memory that it may not."
    if reason := _reason(cause):
        verdict.evidence.append(f"The driver's reason: {reason}.")
    if cause.format.source == "dmesg" and cause.word("library"):
        verdict.evidence.append(f"The process was {cause.word('library')}.")


def _describe_crash(verdict: Verdict, cause: Message) -> None:
    verdict.status, verdict.confidence = name_signal(cause.format.code or 0), "likely"
    verdict.summary = "The program crashed on the CPU, and the log shows no error from the GPU."
    verdict.next_step = "Debug it as a host bug, from a stack trace or a core dump."


def _describe_queue_error(verdict: Verdict, cause: Message) -> None:
    status, free = cause.status, cause.number("free_mb")
    if not status or cause.standing != Standing.GPU:
        return _describe_call(verdict, cause)
    if cause.kind == "out-of-memory":
        verdict.summary = f"A launch needed scratch memory, and the GPU had {free} MB free."
        verdict.confidence, verdict.next_step = "likely", status.advice
    elif free is not None and free > _MOST_MB_ON_A_GPU:
        verdict.notes.append("The figure that the runtime printed for free memory is impossible: disregard it.")
    elif free is not None:
        verdict.evidence.append(f"The GPU had {free:,} MB free.")
    if cause.format.source == "HCC" and status.code:
        verdict.notes.append(
            f"HCC prints this for a failed host call too, meaning that {status_of('hsa', status.code).meaning}."
        )
    return None


def _describe_call(verdict: Verdict, cause: Message) -> None:
    status = cause.status
    if not status:
        return
    verdict.next_step, verdict.call, verdict.confidence = status.advice, cause.call or None, "likely"
    if cause.kind == "launch-refused":
        verdict.confidence = "unknown"
    elif wanted := cause.word("wanted"):
        room = f", with {cause.word('free')} free of {cause.word('total')}" if cause.word("free") else ""
        verdict.summary, verdict.confidence = f"A request for {wanted} of GPU memory failed{room}.", "proved"
    elif cause.kind == "api-error":
        verdict.summary = f"A host call failed: {status.meaning}."
    if status.api == "hsa" and status.code == 0x1001 and cause.format.prefix and not cause.call:
        verdict.notes.append(f"Had a queue reported it, it would mean that {queue_status_of('hsa', 0x1001).meaning}.")
    if cause.format.role == "returned":
        verdict.notes.append("This is from the runtime's trace: a program that tries things out may have expected it.")
