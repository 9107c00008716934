#!/usr/bin/env python3
"""Times indexed writes, sorting and a Gaussian process on the `tensor` command and on JAX, side by side.

    compare_operators.py [WORKLOAD ...] --tensor PATH [--backends aot,jit]

Each result must match JAX's before its time counts. JAX is given the arguments that are updated, so that it too writes
in place. The figure is the median call, without compilation.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from safetensors.numpy import load_file, save_file

SOURCE = Path(__file__).resolve().parent / "operators.tensor"
SECONDS = 1.0
# The largest error, as a share of a result's largest value. The Gaussian process adds a million terms in f32.
TOLERANCE = 1e-3

Named = dict[str, Any]


def row_writes(buffer: Array, at: Array, rows: Array) -> Named:
    return {"buffer": lax.scan(lambda buffer, own: (buffer.at[own[0]].set(own[1]), None), buffer, (at, rows))[0]}


def ring_writes(buffer: Array, count: Array, rows: Array) -> Named:
    def write(carry: tuple[Array, Array], row: Array) -> Any:
        buffer, count = carry
        return (buffer.at[count % len(buffer)].set(row), count + 1), None

    buffer, count = lax.scan(write, (buffer, count), rows)[0]
    return {"buffer": buffer, "count": count}


def argsort_million(x: Array) -> Named:
    return {"out": jnp.argsort(x)}


def top_50(logits: Array) -> Named:
    return dict(zip(["out.0", "out.1"], lax.top_k(logits, 50)))


def gaussian_process(x: Array, y: Array, settings: Array) -> Named:
    def loss(settings: Array) -> Array:
        length, amplitude, noise = jnp.exp(settings)
        distances = jnp.square(x[:, None] - x).sum(2)
        factor = jnp.linalg.cholesky(amplitude * jnp.exp(-0.5 * distances / length**2) + noise * jnp.eye(len(x)))
        whitened = jax.scipy.linalg.solve_triangular(factor, y, lower=True)
        return 0.5 * jnp.square(whitened).sum() + jnp.log(jnp.diagonal(factor)).sum()

    return {"out": jax.grad(loss)(settings)}


def workloads() -> dict[str, tuple[Callable[..., Named], Named]]:
    random = np.random.default_rng(0)

    def normal(*shape: int) -> np.ndarray:
        return random.standard_normal(shape, np.float32)

    ring = {"buffer": normal(100000, 16), "rows": normal(1000, 16)}
    process = {"x": normal(1024, 4), "y": normal(1024), "settings": np.log([1.0, 1.0, 0.1], dtype=np.float32)}
    cases: list[tuple[Callable[..., Named], Named]] = [
        (row_writes, {**ring, "at": random.integers(100000, size=1000)}),
        (ring_writes, {**ring, "count": np.array(99500)}),
        (argsort_million, {"x": normal(1000000)}),
        (top_50, {"logits": normal(50257)}),
        (gaussian_process, process),
    ]
    return {twin.__name__: (twin, inputs) for twin, inputs in cases}


def time_jax(twin: Callable[..., Named], inputs: Named) -> tuple[Named, float]:
    """The first call's results, and the median time of the later ones."""
    updated = [name for name in jax.eval_shape(twin, **inputs) if name in inputs]
    call, arguments = jax.jit(twin, donate_argnames=updated), {name: jnp.array(x) for name, x in inputs.items()}
    results = call(**arguments)
    first = {name: np.array(jnp.copy(result)) for name, result in results.items()}
    times: list[float] = []
    while len(times) < 5 or sum(times) < SECONDS:
        arguments.update({name: results[name] for name in updated})
        start = time.perf_counter()
        results = jax.block_until_ready(call(**arguments))
        times.append(time.perf_counter() - start)
    return first, statistics.median(times)


def time_tensor(tensor: str, name: str, backend: str, folder: Path, expected: Named) -> float:
    def run(command: str, *more: object) -> str:
        words = [tensor, command, SOURCE, "--fn", name, "--backend", backend, "--input", folder / "in.safetensors", *more]
        return subprocess.run([str(word) for word in words], check=True, stdout=subprocess.PIPE, text=True).stdout

    run("run", "--output", folder / "out.safetensors")
    found = load_file(folder / "out.safetensors")
    for path, right in expected.items():
        allowed = TOLERANCE * np.abs(right).max() if right.dtype.kind == "f" else 0
        if not np.abs(found[path] - right).max() <= allowed:
            sys.exit(f"`{path}` of {name} on {backend} differs from JAX's")
    return json.loads(run("bench", "--seconds", SECONDS, "--json"))[0]["median_s"]


def main() -> None:
    cases = workloads()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(cases), help=", ".join(cases))
    parser.add_argument("--tensor", required=True, help="path of the tensor command")
    parser.add_argument("--backends", default="aot,jit")
    args = parser.parse_args()
    for name in args.workloads:
        if name not in cases:
            parser.error(f"there is no workload {name}")
        twin, inputs = cases[name]
        expected, peer = time_jax(twin, inputs)
        cells = [f"jax {peer * 1e3:.4g} ms"]
        with tempfile.TemporaryDirectory() as folder:
            save_file(inputs, Path(folder, "in.safetensors"))
            for backend in args.backends.split(","):
                seconds = time_tensor(args.tensor, name, backend, Path(folder), expected)
                cells.append(f"{backend} {seconds * 1e3:.4g} ms ({peer / seconds:.2f}x)")
        print(f"{name:16}", " | ".join(cells), flush=True)


if __name__ == "__main__":
    main()
