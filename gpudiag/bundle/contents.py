"""Gathers the files of a bundle."""

import re
from collections.abc import Iterator
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gpudiag.analyzers.evidence import Evidence
from gpudiag.analyzers.verdict import Launch, Verdict
from gpudiag.bisect.history import HISTORY_FILE, load_bisection
from gpudiag.bundle.blanking import blank_binary, blank_ir, blank_ptx
from gpudiag.bundle.records import Excerpt
from gpudiag.capture.directory import OUTPUT_FILE, OUTPUT_SUFFIX, PROCESS_SUFFIX, RUN_FILE, Capture, readable_json
from gpudiag.capture.events import KernelSymbol
from gpudiag.capture.host_files import HOST_FILE, HostFacts
from gpudiag.capture.manifest import MOST_UNPACKED
from gpudiag.capture.process import Process
from gpudiag.codeobject.code_object import CodeObject
from gpudiag.codeobject.isa import isa_text
from gpudiag.codeobject.names import short_name
from gpudiag.errors import GpudiagError
from gpudiag.report.dump import kernel_ir, kernel_isa, stored_isa_name
from gpudiag.report.grouping import failures_in, group_failures
from gpudiag.report.json import json_document, verdict_json
from gpudiag.report.markdown import report_of
from gpudiag.report.messages import runtime_messages
from gpudiag.report.private import Privacy
from gpudiag.report.suites import TESTS_FILE
from gpudiag.text import byte_size, counted

_MOST_FAILED_PROCESSES, _MOST_OTHER_PROCESSES = 128, 8
_MOST_KERNELS = 32
_LARGEST_FILE = MOST_UNPACKED // 2
_STORED_AS = {".opt.ll": "_opt.ll", ".source.ttir": ".source"}  # the endings by which a stage is known again
_NO_INSTRUCTION = re.compile(r'^(?:\S|.*").*', re.MULTILINE)  # comments and directives, which may hold a path
_PLAIN_NAME = re.compile(r"[0-9A-Za-z][\w-]{0,100}", re.ASCII)


class BundleOptions(Struct, kw_only=True, frozen=True):
    code: bool = True  # binaries, ISA and IR
    output: bool = False  # all that the program printed
    source: bool = False  # source lines, in the ISA and inside binaries
    buffers: bool = False  # snapshots, which nothing can redact


class Need(IntEnum):
    """What gives way first to the limit on size comes last."""

    ALWAYS = 0
    ISA = 1
    BINARY = 2
    IR = 3
    OTHER_CODE = 4
    OTHER_PROCESS = 5
    BUFFER = 6


class Part(NamedTuple):
    name: str
    data: bytes
    what: str
    need: Need = Need.ALWAYS


class Contents:
    """`verdict` is redacted. `left_out` grows as parts are gathered."""

    def __init__(self, capture: Capture, verdict: Verdict, options: BundleOptions) -> None:
        self._capture, self._options = capture, options
        self.privacy = Privacy(capture, verdict)
        self._redactor = self.privacy.redactor
        self.verdict = self.privacy.verdict(verdict, options.output)
        self._failures = failures_in(capture, verdict)
        self._verdicts = [verdict, *(failure.verdict for failure in self._failures)]
        self._causes = [verdict, *(cause.verdict for cause in group_failures(self._failures))]
        self.left_out: list[str] = []

    def descriptions(self) -> Iterator[Part]:
        capture, redactor = self._capture, self._redactor
        report = report_of(capture, self._verdicts[0], self._failures, self.privacy)
        yield Part("REPORT.md", report.encode(), "the report, to paste")
        yield Part("verdict.json", json_document(verdict=verdict_json(self.verdict)).encode() + b"\n", "the verdict")
        run = redactor.within(replace(capture.run, trimmed=True, origin=""))
        yield Part(RUN_FILE, readable_json(run), "the command and the system's versions")
        yield self._output(OUTPUT_FILE, capture.output)
        if not self._options.output:
            self.left_out.append("the program's own output (--with-output)")
        if bisection := load_bisection(capture):
            bisection = redactor.within(replace(bisection, capture="", fingerprint=""))
            yield Part(HISTORY_FILE, readable_json(bisection), f"the bisection's {counted(bisection.runs, 'run')}")
        if cases := {one.verdict.process.name: one.case for one in self._failures if one.case and one.verdict.process}:
            yield Part(TESTS_FILE, readable_json(redactor.within(cases)), f"the names of {counted(len(cases), 'test')}")

    def records(self, reach: int) -> tuple[list[Part], list[str]]:
        """The process files, and what they leave out."""
        capture, parts, facts = self._capture, [], HostFacts()
        chosen, kept = self._processes(), 0
        for process, need in chosen:
            evidence = Evidence(process, capture)
            excerpt = Excerpt(evidence, self._verdicts, reach, self.privacy)
            kept += len(excerpt.dispatches)
            what = f"{counted(len(excerpt.dispatches), 'dispatch', 'dispatches')} with arguments, allocations, stacks"
            parts.append(Part(process.name + PROCESS_SUFFIX, excerpt.file(self._options.code), what, need))
            if capture.file(name := process.name + OUTPUT_SUFFIX):
                parts.append(self._output(name, evidence.output)._replace(need=need))
            for stack in excerpt.stacks:
                evidence.frames(stack.id)  # reads the host's files while they are at hand
                for path, offset, _ in stack.native:
                    if frame := capture.host.facts.frames.get(path, {}).get(offset):
                        facts.frames.setdefault(path, {})[offset] = frame
        facts.targets = capture.host.facts.targets
        if facts.frames or facts.targets:
            parts.append(
                Part(HOST_FILE, readable_json(self._redactor.within(facts)), "function names and lines of stacks")
            )
        dropped = sum(len(process.dispatches) for process in capture.processes) - kept
        notes = [f"{counted(dropped, 'dispatch', 'dispatches')} far from the failure"] * (dropped > 0)
        others = len(capture.processes) - len(chosen)
        return parts, notes + [counted(others, "more process", "more processes")] * (others > 0)

    def code(self) -> Iterator[Part]:
        launches = {(one.code, one.symbol): one for verdict in self._causes for one in verdict.suspects}
        hashes = list(dict.fromkeys(code for code, _ in launches if _PLAIN_NAME.fullmatch(code)))
        if not self._options.code:
            self.left_out.append("every binary, and all ISA and IR (--no-code)")
            return
        for code_hash in hashes[:_MOST_KERNELS]:
            kernels = [launch for launch in launches.values() if launch.code == code_hash][:_MOST_KERNELS]
            for part in self._code_of(code_hash, kernels):
                yield part if code_hash == hashes[0] else part._replace(need=Need.OTHER_CODE)
        if hashes and not self._options.source:
            self.left_out.append("source text (--with-source)")

    def buffers(self) -> Iterator[Part]:
        launches = [launch for launch in self._verdicts[0].suspects if _PLAIN_NAME.fullmatch(launch.process)]
        paths = [path for one in launches for path in self._capture.files(f"snapshots/{one.process}/{one.number}/*")]
        if paths and not self._options.buffers:
            self.left_out.append(f"the contents of {counted(len(paths), 'buffer')} (--with-buffers)")
            return
        room = _LARGEST_FILE
        for path in sorted(paths, key=lambda path: path.stat().st_size)[:1000]:
            name = str(path.relative_to(self._capture.directory))
            if (room := room - path.stat().st_size) < 0:
                self.left_out.append(f"{name}, which is too large")
            else:
                yield Part(name, path.read_bytes(), "a buffer's contents, NOT redacted", Need.BUFFER)

    def _output(self, name: str, output: str) -> Part:
        if self._options.output:
            return Part(name, self._redactor.text(output).encode(), "all that the program printed")
        # That a program printed a status, even as a bare number, shows that it did not ignore it.
        codes = {str(code) for verdict in self._verdicts if (code := verdict.status_code or 0) > 999}
        lines = runtime_messages(output) + [f"status {code}" for code in sorted(codes) if code in output]
        messages = "".join(f"{self._redactor.text(line)}\n" for line in lines)
        return Part(name, messages.encode(), "the runtime's own messages")

    def _processes(self) -> list[tuple[Process, Need]]:
        named = {process.name: process for process in self._capture.processes if _PLAIN_NAME.fullmatch(process.name)}
        failed = [verdict.process.name for verdict in [*self._causes, *self._verdicts] if verdict.process]
        failed += [name for name, process in named.items() if process.header.errors]
        failed = [name for name in dict.fromkeys(failed) if name in named][:_MOST_FAILED_PROCESSES]
        # The other ranks of a job tell what they were waiting for. A suite's other tests tell nothing.
        others = [name for name in named if name not in failed and len(self._failures) < 2][:_MOST_OTHER_PROCESSES]
        return [(named[name], Need.OTHER_PROCESS if at else Need.ALWAYS) for at, name in enumerate(failed + others)]

    def _code_of(self, code_hash: str, launches: list[Launch]) -> Iterator[Part]:
        symbols = [KernelSymbol(id=launch.kernel_id, name=launch.symbol, code=code_hash) for launch in launches]
        label, blanked = short_name(launches[0].kernel), None
        for path in filter(None, (self._capture.file(f"code/{code_hash}.{kind}") for kind in ("hsaco", "cubin"))):
            try:
                part, blanked = self._binary(path, symbols, label)
                yield part
            except GpudiagError as error:
                self.left_out.append(f"the binary of {label}: {self._redactor.text(str(error))}")
        for symbol, launch in zip(symbols, launches, strict=True):
            if text := self._isa(symbol, launch, blanked):
                yield Part(stored_isa_name(symbol), text.encode(), f"ISA of {short_name(launch.kernel)}", Need.ISA)
        try:
            stages = kernel_ir(self._capture, symbols[0])
        except GpudiagError:
            stages = []
        for stage in stages:
            if stage.suffix.endswith(".bc"):
                self.left_out.append(f"the bitcode of {label}, which LLVM here cannot print for redaction")
            elif stage.suffix == ".ptx":
                data = blank_ptx(stage.data, self._redactor, self._options.source)
                yield Part(f"code/{code_hash}.ptx", data, f"PTX of the module of {label}", Need.IR)
            else:
                name = f"ir/{code_hash}/module{_STORED_AS.get(stage.suffix, stage.suffix)}"
                data = blank_ir(stage.data, self._redactor, self._options.source)
                yield Part(name, data, f"IR of the module of {label}", Need.IR)

    def _binary(self, path: Path, symbols: list[KernelSymbol], label: str) -> tuple[Part, CodeObject | None]:
        if (size := path.stat().st_size) > _LARGEST_FILE:
            raise GpudiagError(f"it takes {byte_size(size)}")
        data = blank_binary(path.read_bytes(), self._redactor, self._options.source)
        code, what = None, f"the binary of {label}"
        if original := self._capture.code_object(symbols[0]):
            code = CodeObject(data, path.name)
            if any(original.kernel(symbol.name) != code.kernel(symbol.name) for symbol in symbols):
                raise GpudiagError("blanking it would change the kernel's metadata")
            others = len(code.kernels) - 1
            what += f" and {counted(others, 'other kernel')}" * (others > 0)
        return Part(f"code/{path.name}", data, what, Need.BINARY), code

    def _isa(self, symbol: KernelSymbol, launch: Launch, blanked: CodeObject | None) -> str:
        verdict = self._verdicts[0]
        mark = verdict.instruction if launch is verdict.dispatch else None
        try:
            if blanked and (kernel := blanked.kernel(symbol.name)) and not self._options.source:
                return isa_text(blanked, kernel, mark=mark)
            text = kernel_isa(self._capture, symbol, source_text=self._options.source, mark=mark)
        except GpudiagError:
            return ""
        return _NO_INSTRUCTION.sub(lambda line: self._redactor.text(line[0]), text)
