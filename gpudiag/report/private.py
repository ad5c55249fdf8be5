"""What may leave this machine: a capture's verdict and argument bytes, with private things taken out."""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from gpudiag.analyzers.evidence import Evidence
from gpudiag.analyzers.placement import words_in
from gpudiag.analyzers.verdict import Launch, PlacedArgument, Verdict
from gpudiag.analyzers.wording import command_line
from gpudiag.bisect.history import load_bisection
from gpudiag.capture.credentials import HOST, SECRET, words_of
from gpudiag.capture.directory import Capture
from gpudiag.capture.manifest import PRIVATE_FILE, PRIVATE_PARAMETERS_FILE
from gpudiag.capture.redaction import Redactor
from gpudiag.codeobject.arguments import Argument, decode_arguments, decode_by_signature

_TEXT = re.compile(rb"[ -~]{4}")
_EXCEPTION_TEXT = re.compile(r"(C\+\+ exception, .+?): .*", re.DOTALL)
_LONGEST_KERNARG = 1 << 16


class Privacy:
    """One capture's redactor, taught from its records and from this machine."""

    def __init__(self, capture: Capture, verdict: Verdict) -> None:
        self._capture = capture
        self._masks: dict[tuple[str, str], int | None] = {}
        self._scrubbed: dict[bytes, bytes] = {}
        kernels = {symbol.name for process in capture.processes for symbol in process.kernels.values()}
        own = [name for launch in verdict.suspects for name in (launch.kernel, *_names(launch.arguments))]
        targets = {gpu.target for process in capture.processes for gpu in process.gpus.values()}  # also host names
        self.redactor = redactor = Redactor([*kernels, *own, *targets, verdict.status or ""])
        redactor.learn_this_machine()
        redactor.learn_account(capture.directory.stat().st_uid)
        redactor.learn_environment(capture.read_json(PRIVATE_FILE, dict[str, str], {}))
        for value in capture.read_json(PRIVATE_PARAMETERS_FILE, list[str], []):
            redactor.learn(value, SECRET)
        redactor.learn_process(capture.run.command, {}, [capture.run.directory])
        for process in capture.processes:
            identity = process.identity
            redactor.learn(identity.host, HOST)
            redactor.learn_process(identity.command, identity.variables, [identity.directory, identity.executable])
        if bisection := load_bisection(capture):
            redactor.learn_process([*bisection.command, *words_of(bisection.check or "")], {})

    def verdict(self, verdict: Verdict, with_output: bool = False) -> Verdict:
        """Commands are redacted as words, before their quoting can hide what they hold."""
        run = self._capture.run
        command, safe = (command_line(one, "").partition(" -- ")[2] for one in (run, self.redactor.within(run)))
        step, ends_in_command, _ = verdict.next_step.rpartition(f" -- {command}")
        verdict = replace(
            verdict,
            summary=verdict.summary if with_output else _EXCEPTION_TEXT.sub(r"\1.", verdict.summary),
            next_step=step if ends_in_command else verdict.next_step,
            dispatch=verdict.dispatch and self._launch(verdict.dispatch),
            candidates=list(map(self._launch, verdict.candidates)),
        )
        verdict = self.redactor.within(verdict)
        verdict.next_step += f" -- {safe}" if ends_in_command else ""
        return verdict

    def kernarg(self, evidence: Evidence, kernel_id: int, kernarg: bytes, time: int) -> bytes:
        """Only the arguments themselves. What lies around and between them is left over from something else."""
        symbol = evidence.symbol(kernel_id)
        if (key := (symbol.code, symbol.name)) not in self._masks:
            self._masks[key] = _argument_mask(evidence, kernel_id)
        if (mask := self._masks[key]) is None:  # with no layout, only a pointer shows itself to be an argument
            pointers = (at for at, word in words_in(kernarg) if evidence.process.allocations.holding(word, time))
            mask = sum(_bytes_mask(at, 8) for at in pointers)
        kernel = evidence.kernel(kernel_id)
        for slot in kernel.slots if kernel else ():
            if slot.hidden and _is_left_over(kernarg[slot.offset : slot.offset + slot.size]):
                mask &= ~_bytes_mask(slot.offset, slot.size)
        kept = (int.from_bytes(kernarg, "little") & mask).to_bytes(len(kernarg), "little")
        if kept not in self._scrubbed:  # an argument may be an array of characters
            self._scrubbed[kept] = self.redactor.blank(kept) if _TEXT.search(kept) else kept
        return self._scrubbed[kept]

    def _launch(self, launch: Launch) -> Launch:
        process = next((process for process in self._capture.processes if process.name == launch.process), None)
        if not process:
            return replace(launch, kernarg=b"")
        evidence = Evidence(process, self._capture)
        kernarg = self.kernarg(evidence, launch.kernel_id, launch.kernarg, launch.time)
        if kernarg == launch.kernarg or self._capture.run.trimmed:  # a kept verdict knows more than its records
            return launch
        return replace(launch, kernarg=kernarg, arguments=evidence.arguments(launch.kernel_id, kernarg, launch.time))


def _names(arguments: Iterable[PlacedArgument]) -> Iterator[str]:
    for argument in arguments:
        yield from (argument.name, argument.type, *_names(argument.fields))


def _argument_mask(evidence: Evidence, kernel_id: int) -> int | None:
    """A set bit for each bit of an argument. Padding inside a struct is known only from debug information."""
    symbol, code, kernel = evidence.symbol(kernel_id), evidence.code_object(kernel_id), evidence.kernel(kernel_id)
    arguments: list[Argument]
    if code and kernel:
        arguments = decode_arguments(code, kernel, b"")
    elif symbol.parameters:
        arguments = decode_by_signature(symbol.name, symbol.parameters, b"")
    else:
        return None
    mask = 0
    for part in (part for argument in arguments if argument.name != "hidden_none" for part in argument.walk()):
        mask |= _bytes_mask(part.offset, part.size) if part.fields is None else 0
    return mask


def _is_left_over(hidden: bytes) -> bool:
    """Runtimes fill in only the hidden arguments that they know: a work-group's side, a count or an address."""
    if len(hidden) == 4:
        return bool(_TEXT.match(hidden))
    return int.from_bytes(hidden, "little") >= 1 << (12 if len(hidden) == 2 else 48)


def _bytes_mask(offset: int, size: int) -> int:
    return ((1 << 8 * size) - 1) << 8 * offset if 0 <= offset <= offset + size <= _LONGEST_KERNARG else 0
