"""A struct of parameters still holds a pointer to a table that was freed."""

import ctypes

from gpudiag.samples._hip import build, free, launch, malloc, synchronize

DEMO = {"shows": "memory-fault"}
SOURCE = """
struct Lookup { const float* table; int entries; float scale; };

__global__ void apply_lookup(float* out, Lookup lookup) {
    out[threadIdx.x] = lookup.scale * lookup.table[threadIdx.x % lookup.entries];
}
"""
ENTRIES = 1 << 20


class Lookup(ctypes.Structure):
    _fields_ = (("table", ctypes.c_void_p), ("entries", ctypes.c_int), ("scale", ctypes.c_float))


def main() -> None:
    [apply_lookup] = build(SOURCE, "apply_lookup")
    out, table = malloc(64), malloc(ENTRIES)
    lookup = Lookup(table.value, ENTRIES, 0.25)
    launch(apply_lookup, 1, 64, out, lookup)
    free(table)
    launch(apply_lookup, 1, 64, out, lookup)
    synchronize()


if __name__ == "__main__":
    main()
