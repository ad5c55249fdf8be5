"""A JAX program, run once on its own and once under its profiler."""

import hashlib
import os
import tempfile
from pathlib import Path

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
os.environ["XLA_FLAGS"] = "--xla_gpu_autotune_level=0"  # tuning would change the last bits from run to run

import jax
import jax.numpy as jnp


@jax.jit
def step(weights, batch):
    def loss(weights):
        return jnp.mean(jax.nn.softmax(jnp.tanh(batch @ weights) @ weights.T) ** 2)

    return jax.lax.fori_loop(0, 3, lambda _, current: current - 0.1 * jax.grad(loss)(current), weights)


def train(weights):
    for seed in range(4):
        weights = step(weights, jax.random.normal(jax.random.key(seed), (64, 128)))
    return weights.block_until_ready()


def kernels_profiled(weights):
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            train(weights)
        profile = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    lines = [line for plane in profile.planes if "GPU" in plane.name for line in plane.lines if "Stream" in line.name]
    return sum(1 for line in lines for _ in line.events)


assert jax.default_backend() == "gpu"
weights = train(jax.random.normal(jax.random.key(9), (128, 128)))
counts = [kernels_profiled(weights), kernels_profiled(weights)]
assert min(counts) > 10, counts
print("RESULT", counts, hashlib.sha256(train(weights).tobytes()).hexdigest())

expected = {"kind": "none", "last_kernel": "sine"}
print("EXPECT", expected)
jnp.sin(weights).block_until_ready()
