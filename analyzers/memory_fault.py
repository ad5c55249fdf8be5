"""A memory fault: which dispatch made it, through which argument, and what was wrong with the address."""

import re
from itertools import islice
from typing import Any, NamedTuple

from gpudiag.analyzers.evidence import Evidence
from gpudiag.analyzers.fault_address import Match, Relation, describe_free, fault_range, match_pointer, surroundings
from gpudiag.analyzers.placement import pointers_in, words_in
from gpudiag.analyzers.suspects import Suspect, blame, in_flight_on, is_fenced, proof_step, twins_note
from gpudiag.analyzers.verdict import Verdict
from gpudiag.analyzers.wording import sentence
from gpudiag.capture.events import FaultSite, MemoryFault
from gpudiag.capture.records import Dispatch

RECENTLY_FINISHED = 64
_BESIDE = 64 << 10
_IF_NONE_RAN = "Check the pointers and sizes of the copies that were under way."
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
        step, kernel = f"Check the index into the {name} array.", evidence.kernel(dispatch.kernel)
        if site.space == "scratch" and kernel and kernel.dynamic_stack:
            step = f"If the stack overflowed, raise hipLimitStackSize with hipDeviceSetLimit. If not, {step.lower()}"
        return fields | {"summary": summary, "next_step": step, "evidence": facts}
    hits = [hit for hit in matcher.hits(dispatch) if site.argument in (None, hit.offset)]
    if site.argument is None and hits and _may_be_chance(hits[0]) and surroundings(evidence, fault):
        hits = []  # the address follows no argument, and lies beside another buffer
    if hits and (hits[0].match.relation < Relation.FAR or site.argument is not None):
        return fields | _described(hits[0], matcher) | {"evidence": facts}
    return fields | _unmatched(evidence, fault) | {"evidence": facts}


def _from_page(evidence: Evidence, fault: MemoryFault, matcher: _Matcher) -> dict[str, Any]:
    running = in_flight_on(evidence, fault, gpu=fault.gpu)
    hits = matcher.best_hits(running)
    # The fault's interrupt can arrive after the kernel that made it has signalled.
    late = matcher.best_hits(_just_finished(evidence, fault))
    proved = len(running) == 1 and is_fenced(running[0]) and (bool(hits) or not late)
    to_beat = min([Relation.NEAR, *(hit.match.relation for hit in hits[:1])])
    rivals = late if late and late[0].match.relation < to_beat else []
    if late and not running:
        hits = late
    elif rivals and rivals[0].match.relation != Relation.NULL:  # one that ended well may take null as optional
        hits, proved = rivals + hits, False
    best = [Suspect(hit.dispatch, "", _remoteness(hit, hits[0])) for hit in hits]
    best = best or [Suspect(dispatch, "in flight") for dispatch in running]
    numbers = {suspect.dispatch.number for suspect in best}
    others = [Suspect(dispatch, "in flight") for dispatch in running if dispatch.number not in numbers]
    others += [Suspect(hit.dispatch, "had just finished") for hit in rivals if hit.dispatch.number not in numbers]
    fields = blame(evidence, fault, best, others, proved)
    by_number = {hit.dispatch.number: hit for hit in hits}
    for launch in filter(None, [fields.get("dispatch"), *fields["candidates"]]):
        if hit := by_number.get(launch.number):
            launch.reason = hit.match.what.format(f"`{matcher.argument_name(hit)}`")
    fields |= _described(hits[0], matcher) if hits else _unmatched(evidence, fault)
    facts = _doubts(evidence, fault, hits[0], matcher) if hits and "dispatch" in fields else []
    if hits and "dispatch" not in fields:
        fields["summary"] = sentence(hits[0].match.what.format("an argument"))
        facts.append("The arguments of several kernels fit that.")
    # Serialising would only hide a free that came too early.
    if not proved and not ("dispatch" in fields and hits and _freed_under_it(hits[0], fault)):
        fields["next_step"] = proof_step(evidence, best, others) if best else _IF_NONE_RAN
    elif hits and proved and _may_be_chance(hits[0]):
        fields["next_step"] = f"{fields['next_step'].rstrip('.')}, then any pointer that the kernel reads from memory."
    return fields | {"evidence": [*facts, _what_was_running(running, proved), *twins_note(best, fields)]}


def _remoteness(hit: _Hit, first: _Hit) -> int:
    return hit.match.distance if hit.match.relation == first.match.relation else 1 << 64


def _freed_under_it(hit: _Hit, fault: MemoryFault) -> bool:
    held = hit.match.allocation if hit.match.relation == Relation.INSIDE else None
    return held is not None and held.live_at(hit.dispatch.time) and held.freed_by(fault.time)


def _may_be_chance(hit: _Hit) -> bool:
    return hit.match.relation == Relation.NEAR and hit.match.distance >= _BESIDE


def _doubts(evidence: Evidence, fault: MemoryFault, hit: _Hit, matcher: _Matcher) -> list[str]:
    """What else bears on the argument that the verdict names."""
    facts, allocation = [], hit.match.allocation
    if evidence.state(hit.dispatch, fault) == "finished":
        facts.append("The dispatch had signalled its end before the fault was reported.")
    elif _freed_under_it(hit, fault):
        facts.append("It was freed after the launch, with no wait for the kernel.")
    if hit.match.relation != Relation.NEAR:
        return facts
    near = [other for other in matcher.hits(hit.dispatch) if other.match.relation == Relation.NEAR]
    rivals = [f"`{matcher.argument_name(one)}`" for one in near if one.match.allocation not in (None, allocation)]
    if rivals:
        facts.append(f"A bad index into {' or '.join(rivals[:3])} could also have reached the page.")
    found = surroundings(evidence, fault) if _may_be_chance(hit) else None
    if found and found[0] not in [one.match.allocation for one in near]:
        origin = evidence.origin(found[0].freed_stack) if found[0].freed_by(fault.time) else ""
        facts.append(f"The page is also {found[1]}{origin}: a stale pointer, or one read from memory, may lead there.")
    return facts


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


def _unmatched(evidence: Evidence, fault: MemoryFault) -> dict[str, Any]:
    """No argument leads to the address: the kernel may have read the pointer or the index from memory."""
    nowhere = "null or next to it" if fault.address < 1 << 20 else "in no recorded allocation"
    allocation, where = surroundings(evidence, fault) or (None, nowhere)
    return {
        "summary": f"The address is {where}, and no argument points near it.",
        "next_step": "Look for a wild index, or a bad pointer in the buffers that the kernel reads.",
        "allocation": allocation,
    }


def _what_was_running(running: list[Dispatch], proved: bool) -> str:
    if proved:
        return "It ran alone, and the fault came before it finished."
    if not running:
        return "No recorded dispatch was in flight, so a copy may have made the fault."
    return f"{len(running):,} dispatches were in flight." if len(running) > 1 else "Only one dispatch was in flight."
