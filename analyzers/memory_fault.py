"""A memory fault: which dispatch made it, through which argument, and what was wrong with the address."""

import re
from itertools import islice
from typing import Any, NamedTuple

from gpudiag.analyzers.evidence import Evidence
from gpudiag.analyzers.fault_address import Match, Relation, describe_free, fault_range, match_pointer
from gpudiag.analyzers.placement import describe_allocation, pointers_in, words_in
from gpudiag.analyzers.suspects import Suspect, blame, in_flight_on, is_fenced, proof_step
from gpudiag.analyzers.verdict import Verdict
from gpudiag.analyzers.wording import sentence
from gpudiag.capture.events import FaultSite, MemoryFault
from gpudiag.capture.records import Dispatch
from gpudiag.text import counted

RECENTLY_FINISHED = 64
_CACHING_ALLOCATOR = re.compile(r"/(libc10_(hip|cuda)|libtensorflow_framework|xla_(rocm|cuda)_plugin|cupy/cuda/memory)")
_READ_ONLY, _INEXACT = 2, 32  # bits of hsa_amd_memory_fault_reason_t


class _Hit(NamedTuple):
    """The pointer of one dispatch that best explains the address."""

    match: Match
    offset: int
    dispatch: Dispatch


class _Matcher:
    """Reads pointers straight from argument bytes: decoding every dispatch in flight would be slow."""

    def __init__(self, evidence: Evidence, fault: MemoryFault) -> None:
        self._evidence, self._fault = evidence, fault
        self._layouts: dict[int, tuple[set[int], int]] = {}

    def hits(self, dispatch: Dispatch) -> list[_Hit]:
        """The most telling first."""
        evidence = self._evidence
        kernarg = evidence.process.dispatches.kernarg(dispatch)
        if dispatch.kernel not in self._layouts:
            arguments = evidence.arguments(dispatch.kernel, kernarg, dispatch.time)
            declared = {found.offset for _, found in pointers_in(arguments) if found.type}
            end = max((argument.offset + argument.size for argument in arguments if not argument.hidden), default=0)
            self._layouts[dispatch.kernel] = declared, end
        declared, end = self._layouts[dispatch.kernel]
        matches = (
            (match_pointer(evidence, self._fault, word, dispatch.time), offset)
            for offset, word in words_in(kernarg[:end])
            if offset in declared or word >> 32
        )
        return sorted((_Hit(match, offset, dispatch) for match, offset in matches if match), key=_order)

    def best_hits(self, dispatches: list[Dispatch]) -> list[_Hit]:
        """Those that share the most telling relation. Distance only orders them: an overrun crosses neighbours."""
        hits = [hit for dispatch in dispatches for hit in self.hits(dispatch)[:1] if hit.match.relation < Relation.FAR]
        hits.sort(key=_order)
        return [hit for hit in hits if hit.match.relation == hits[0].match.relation]

    def argument_name(self, hit: _Hit) -> str:
        for path, argument in pointers_in(self._evidence.launch(hit.dispatch).arguments):
            if argument.offset == hit.offset:
                return path
        return f"the argument at byte {hit.offset}"


def explain_fault(evidence: Evidence, fault: MemoryFault) -> Verdict:
    matcher = _Matcher(evidence, fault)
    located = fault.site and evidence.process.dispatches.numbered(fault.site.dispatch)
    if fault.site and located:
        fields = _from_site(evidence, fault, fault.site, located, matcher)
    else:
        fields = _from_page(evidence, fault, matcher)
    verdict = evidence.verdict(evidence.process.gpu_numbered(fault.gpu), kind="memory-fault", time=fault.time, **fields)
    verdict.address = fault.address
    if verdict.allocation and verdict.allocation.freed_by(fault.time):
        verdict.evidence.insert(0, describe_free(evidence, verdict.allocation, fault.time))
    if fault.reason & _READ_ONLY:
        verdict.evidence.append("The driver says that the page is read-only.")
    if fault.reason & _INEXACT:
        verdict.notes.append("The driver marked the address as inexact.")
    return verdict


def pool_note(evidence: Evidence) -> list[str]:
    if not any(map(_CACHING_ALLOCATOR.search, evidence.process.libraries)):
        return []
    return [
        "This program uses a caching allocator: an allocation here is a pool, not a tensor,"
        " and an overrun or a stale pointer inside it is not ruled out."
    ]


def _order(hit: _Hit) -> tuple[int, int]:
    return hit.match.relation, hit.match.distance


def _from_site(
    evidence: Evidence, fault: MemoryFault, site: FaultSite, dispatch: Dispatch, matcher: _Matcher
) -> dict[str, Any]:
    code_object = evidence.code_object(dispatch.kernel)
    access = f"a {site.size}-byte {'write' if site.write else 'read'}"
    facts = [
        sentence(f"{access} by work-item {site.workitem} of work-group {site.workgroup}, lane {site.lane}"),
        f"The instruction is {site.text}, at {site.instruction:#x}.",
    ]
    fields = blame(evidence, fault, [Suspect(dispatch)], proved=True)
    fields |= {"instruction": site.instruction, "source": code_object and code_object.source_at(site.instruction)}
    if site.space != "global":
        name, size = ("LDS", dispatch.lds) if site.space == "lds" else ("scratch", dispatch.scratch)
        summary = f"The access is at byte {fault.address:,} of {name}, and the launch has {size:,} bytes."
        return fields | {"summary": summary, "next_step": f"Check the index into the {name} array.", "evidence": facts}
    hits = [hit for hit in matcher.hits(dispatch) if site.argument in (None, hit.offset)]
    if hits and (hits[0].match.relation < Relation.FAR or site.argument is not None):
        return fields | _described(hits[0], matcher) | {"evidence": facts}
    return fields | _unmatched(evidence, fault) | {"evidence": facts}


def _from_page(evidence: Evidence, fault: MemoryFault, matcher: _Matcher) -> dict[str, Any]:
    running = in_flight_on(evidence, fault, gpu=fault.gpu)
    hits, facts = matcher.best_hits(running), []
    # The fault's interrupt can arrive after the kernel that made it has signalled.
    late = matcher.best_hits(_just_finished(evidence, fault))
    if late and (not running or late[0].match.relation < min(Relation.NEAR, hits[0].match.relation if hits else 9)):
        hits = late
        facts.append("The dispatch had signalled its end before the fault was reported.")
    best = [Suspect(hit.dispatch, "", hit.match.distance) for hit in hits] or [
        Suspect(dispatch, "in flight") for dispatch in running
    ]
    numbers = {suspect.dispatch.number for suspect in best}
    others = [Suspect(dispatch, "in flight") for dispatch in running if dispatch.number not in numbers]
    proved = len(running) == 1 and is_fenced(running[0]) and not others and (bool(hits) or not late)
    fields = blame(evidence, fault, best, others, proved)
    for launch, hit in zip(filter(None, [fields.get("dispatch"), *fields["candidates"]]), hits, strict=False):
        launch.reason = hit.match.what.format(matcher.argument_name(hit))
    fields |= _described(hits[0], matcher) if hits else _unmatched(evidence, fault)
    if hits and "dispatch" not in fields:
        sharers = counted(len(hits), "dispatch", "dispatches")
        fields["summary"] = sentence(f"{hits[0].match.what.format('a pointer')}; {sharers} fit that")
    elif hits and hits[0].match.relation == Relation.NEAR:
        facts += _other_buffers(hits[0], matcher)
    facts.append(_what_was_running(running, proved))
    if not proved:
        fields["next_step"] = proof_step(evidence, best)
    return fields | {"evidence": facts}


def _just_finished(evidence: Evidence, fault: MemoryFault) -> list[Dispatch]:
    recent = islice(evidence.process.dispatches.backwards(fault.dispatches), RECENTLY_FINISHED)
    return [
        dispatch
        for dispatch in recent
        if evidence.state(dispatch, fault) == "finished"
        and (fault.gpu < 0 or (gpu := evidence.process.gpu_of(dispatch)) is None or gpu.index == fault.gpu)
        and not _freed_since(evidence, fault, dispatch)
    ]


def _freed_since(evidence: Evidence, fault: MemoryFault, dispatch: Dispatch) -> bool:
    """A finished dispatch that used a buffer before its free did nothing wrong."""
    touched = fault_range(fault)
    there = evidence.process.allocations.overlapping(touched.start, touched.stop)
    return any(allocation.live_at(dispatch.time) and allocation.freed_by(fault.time) for allocation in there)


def _described(hit: _Hit, matcher: _Matcher) -> dict[str, Any]:
    name, match = f"`{matcher.argument_name(hit)}`", hit.match
    return {
        "summary": sentence(match.what.format(name)),
        "next_step": match.advice.format(name),
        "allocation": match.allocation,
    }


def _other_buffers(first: _Hit, matcher: _Matcher) -> list[str]:
    rivals = [
        f"`{matcher.argument_name(hit)}`"
        for hit in matcher.hits(first.dispatch)
        if hit.match.relation == Relation.NEAR and hit.match.allocation not in (None, first.match.allocation)
    ]
    if not rivals:
        return []
    return [f"An overrun of {' or '.join(rivals[:3])} could also have reached the page."]


def _unmatched(evidence: Evidence, fault: MemoryFault) -> dict[str, Any]:
    """No argument leads to the address: the kernel may have read the pointer or the index from memory."""
    touched = fault_range(fault)
    there = [a for a in evidence.process.allocations.overlapping(touched.start, touched.stop) if a.time <= fault.time]
    allocation = max(there, key=lambda found: found.time, default=None)
    if allocation:
        where = f"in {describe_allocation(allocation)}" + ", which had been freed" * allocation.freed_by(fault.time)
    else:
        where = "null or next to it" if fault.address < 1 << 20 else "in no recorded allocation"
    return {
        "summary": f"The address is {where}, and no argument points near it.",
        "next_step": "Look for a bad pointer or index in the buffers that the kernel reads.",
        "allocation": allocation,
    }


def _what_was_running(running: list[Dispatch], proved: bool) -> str:
    if proved:
        return "It ran alone, and the fault came before it finished."
    if not running:
        return "No recorded dispatch was in flight, so a copy may have made the fault."
    return f"{counted(len(running), 'dispatch was', 'dispatches were')} in flight."
