"""What went into a bundle, for its maker to check before it is sent."""

from gpudiag.bundle.pack import Packed
from gpudiag.text import byte_size, counted, printable

_MOST_RECORDS = 6
_MOST_LEFT_OUT = 12


def packed_text(packed: Packed) -> str:
    files = packed.manifest.files
    records = [entry for entry in files if entry.name[0].isdigit()][_MOST_RECORDS:]
    rows = [(entry.name, byte_size(entry.size), entry.what) for entry in files if entry not in records]
    if records:
        rows.append((counted(len(records), "more process file"), byte_size(sum(entry.size for entry in records)), ""))
    width = max(len(name) for name, _, _ in rows)
    lines = [f"{'Wrote' if packed.written else 'Would write'} {packed.path} ({byte_size(packed.size)}):"]
    lines += [f"  {name:{width}}  {size:>9}  {what}".rstrip() for name, size, what in rows]
    if left_out := packed.manifest.left_out:
        lines += ["Left out:", *(f"  {what}" for what in left_out[:_MOST_LEFT_OUT])]
        lines += [f"  {len(left_out) - _MOST_LEFT_OUT:,} more; see manifest.json"] * (len(left_out) > _MOST_LEFT_OUT)
    lines.append("User and host names, home paths and what looks like a credential are removed.")
    if any(entry.name.startswith(("code/", "ir/")) for entry in files):
        lines.append("It holds compiled code. If that is not yours to share, use --no-code.")
    return "\n".join(map(printable, lines))
