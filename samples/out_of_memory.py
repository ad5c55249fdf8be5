"""A cache that is never emptied fills the GPU."""

from gpudiag.samples._hip import Buffer, malloc

DEMO = {"shows": "out-of-memory", "virtual": "vram=1G"}
MIB = 1 << 20


def keep_activations(cache: list[Buffer]) -> None:
    cache.append(malloc(200 * MIB, "B"))


def main() -> None:
    cache = [malloc(300 * MIB, "B")]
    for _ in range(10_000):
        keep_activations(cache)


if __name__ == "__main__":
    main()
