"""The GPU runtimes' own messages, cut out of a workload's output. Nothing else on their lines comes with them."""

import io
import re

from gpudiag.analyzers.logs import templates
from gpudiag.analyzers.logs.cleaning import name_at, unprefixed
from gpudiag.analyzers.logs.messages import Message, Standing, interpret
from gpudiag.analyzers.logs.scan import Scanner, Sighting

_MOST_MESSAGES = 200
_LEADS_KEPT = ("assertion", "returned")
_QUEUE = re.compile(r"Queue (?:at )?0x[0-9a-f]{1,16} \Z")
_WAVE = re.compile(r"wave_\d+: *pc=0x[0-9a-f]+[^\n]{0,2000}\Z")
_UNCAUGHT = re.compile(r"terminate called after throwing an instance of '[^\n']{1,200}'")


def runtime_messages(output: str) -> list[str]:
    """In order, and each only once. A message gives no more than its first line: the next may be anyone's."""
    lines: dict[str, None] = {}
    end = 0
    for sighting in Scanner(io.BytesIO(output.encode(errors="replace"))):
        message = interpret(sighting)
        if not message or sighting.position < end or not _is_the_runtimes(message):
            continue
        words = sighting.text[: sighting.length].partition("\n")[0]
        end = sighting.position + len(words)
        if "kernel" in sighting.fields and len(words) == sighting.length:
            words = f"{words.rstrip()} {name_at(sighting.fields['kernel'].partition(chr(10))[0])}"
        lines[_lead(sighting, message) + words.rstrip()] = None
        if len(lines) == _MOST_MESSAGES:
            break
    return [*lines, *dict.fromkeys(_UNCAUGHT.findall(output)[:8])]


def _is_the_runtimes(message: Message) -> bool:
    role = message.format.role
    return role != "test" and (role not in ("status", "returned") or message.standing != Standing.ASIDE)


def _lead(sighting: Sighting, message: Message) -> str:
    """The part of a message that stands before the words that the scan looks for."""
    form = sighting.format
    line = unprefixed("\n" + sighting.before).rpartition("\n")[2][-1200:]
    opening = form.template[: len(form.template) - len(form.template.lstrip(templates.IGNORED.decode("latin-1")))]
    if form.role == "status":
        vendor = "CUDA" if message.status and message.status.api == "cuda" else "HIP"
        caller = message.call or (vendor if form.before else "")
        return (f"{caller} failed: " if caller else "") + opening
    if form.role == "wave" and (wave := _WAVE.search(line)):
        return wave[0]
    if form.role == "queue" and (queue := _QUEUE.search(line)):
        return queue[0] + opening
    if form.role in _LEADS_KEPT and form.before and (found := re.search(rf"(?:{form.before})\Z", line)):
        return found[0] + opening
    return opening
