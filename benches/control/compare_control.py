#!/usr/bin/env python3
"""Times an adaptive solver and the PPO example on the `tensor` command and on JAX, side by side.

    compare_control.py [WORKLOAD ...] --tensor PATH [--backends aot,jit]

A solver's result must match JAX's before its time counts. PPO starts from the same weights but draws other random
numbers, so each side must instead reach a mean return of 475. The figure is the median call, without compilation.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax_twins
import numpy as np
from safetensors.numpy import load_file, save_file

HERE = Path(__file__).resolve().parent
PPO = HERE.parents[1] / "examples/ppo/ppo.tensor"
UPDATES, SOLVED, SECONDS = 60, 475, 1.0
Shapes = dict[str, tuple[int, ...]]
NETWORK: Shapes = {"y": (64, 32), "up": (128, 32), "down": (32, 128)}
SOLVERS: dict[str, Shapes] = {
    "oscillator": {"y": (2,)},
    "ensemble": {"y": (1024, 2)},
    "neural": NETWORK,
    "neural_gradient": NETWORK,
}


def tensor(path: str, *words: object) -> str:
    return subprocess.run([path, *map(str, words)], check=True, stdout=subprocess.PIPE, text=True).stdout


def time_tensor(path: str, *words: object) -> float:
    return json.loads(tensor(path, "bench", *words, "--seconds", SECONDS, "--json"))[0]["median_s"]


def time_jax(call: Callable[[], Any]) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < SECONDS:
        start = time.perf_counter()
        jax.block_until_ready(call())
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def solver(name: str, path: str, backends: list[str], folder: Path) -> dict[str, float]:
    random, inputs = np.random.default_rng(0), {}
    for argument, shape in SOLVERS[name].items():
        scale = 1.0 if argument == "y" else shape[-1] ** -0.5
        inputs[argument] = (scale * random.standard_normal(shape)).astype(np.float32)
    save_file(inputs, folder / "in.safetensors")
    call = partial(jax.jit(getattr(jax_twins, name)), *map(jax.numpy.asarray, inputs.values()))
    expected = np.array(call())
    seconds = {"jax": time_jax(call)}
    for backend in backends:
        words = [HERE / "solver.tensor", "--fn", name, "--backend", backend, "--input", folder / "in.safetensors"]
        tensor(path, "run", *words, "--output", folder / "out.safetensors")
        # Rounding can change which steps are taken, and then the two agree only as well as the solver is accurate.
        error = np.abs(load_file(folder / "out.safetensors")["out"] - expected).max() / np.abs(expected).max()
        if not error < 10 * jax_twins.TOLERANCE:
            sys.exit(f"{name} on {backend} differs from JAX by {error:.1e} of its largest value")
        seconds[backend] = time_tensor(path, *words)
    return seconds


def ppo(path: str, backends: list[str], folder: Path) -> dict[str, float]:
    start, trained, out = (folder / f"{name}.safetensors" for name in ("start", "trained", "out"))
    initial = ["--init", "agent", "--init", "opt", "--init", "rng"]
    tensor(path, "run", PPO, "--fn", "train", *initial, "--dim", "updates=0", "--output", start)
    agent = {name[6:]: jax.numpy.asarray(leaf) for name, leaf in load_file(start).items() if name.startswith("agent.")}
    call = partial(jax.jit(jax_twins.train, static_argnums=2), agent, jax.random.key(0), UPDATES)
    scores = {"jax": float(jax.jit(jax_twins.score)(call()[0], jax.random.key(1)))}
    seconds = {"jax": time_jax(call)}
    for backend in backends:
        words = [PPO, "--fn", "train", "--backend", backend, *initial, "--dim", f"updates={UPDATES}"]
        tensor(path, "run", *words, "--output", trained)
        kept = {name: leaf for name, leaf in load_file(trained).items() if name.startswith(("agent.", "rng."))}
        save_file(kept, trained)
        tensor(path, "run", PPO, "--fn", "score", "--input", trained, "--output", out)
        scores[backend] = float(load_file(out)["out"])
        seconds[backend] = time_tensor(path, *words)
    print(f"{'ppo returns':16}", " | ".join(f"{name} {score:.1f}" for name, score in scores.items()))
    if not min(scores.values()) >= SOLVED:
        sys.exit(f"a mean return is below {SOLVED}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=[*SOLVERS, "ppo"], help=", ".join([*SOLVERS, "ppo"]))
    parser.add_argument("--tensor", required=True, help="path of the tensor command")
    parser.add_argument("--backends", default="aot,jit")
    args = parser.parse_args()
    for name in args.workloads:
        if name != "ppo" and name not in SOLVERS:
            parser.error(f"there is no workload {name}")
        with tempfile.TemporaryDirectory() as folder:
            measure = ppo if name == "ppo" else partial(solver, name)
            seconds = measure(args.tensor, args.backends.split(","), Path(folder))
        cells = (f"{n} {s * 1e3:.4g} ms" + f" ({seconds['jax'] / s:.2f}x)" * (n != "jax") for n, s in seconds.items())
        print(f"{name:16}", " | ".join(cells), flush=True)


if __name__ == "__main__":
    main()
