"""manifest.json: what a bundle holds, and the limits on its size."""

from msgspec import Struct

from gpudiag.capture.layout import FORMAT_VERSION

MANIFEST_FILE = "manifest.json"
# A capture's verdict where its records alone would give another, as in a bundle without code.
KEPT_VERDICT_FILE = "kept-verdict.json"
# What redaction must know of the workload's environment. It never goes into a bundle.
PRIVATE_FILE = "private.json"
PRIVATE_PARAMETERS_FILE = "private-parameters.json"  # the same, of pytest's tests

LARGEST_BUNDLE = 25_000_000  # what GitHub takes as an attachment
MOST_FILES = 2000
MOST_UNPACKED = 512 << 20
MOST_PARSED = 64 << 20  # of records, JSON and output together, which take many times their size in memory
PARSED_SUFFIXES = (".rec", ".json", ".jsonl", ".log")


class Entry(Struct, frozen=True):
    name: str
    size: int
    sha256: str
    what: str = ""


class Manifest(Struct, kw_only=True):
    format: int = FORMAT_VERSION
    versions: dict[str, str] = {}
    files: list[Entry]
    left_out: list[str] = []
