#!/usr/bin/env python3
"""Looks for cliffs: times odd, thin and transposed matmuls, and row kernels of many widths, beside PyTorch.

    sweep.py [OPERATOR ...] --tensor PATH [--backend aot]

Each point is the best round's median on two threads. The exit status is 1 if any point is below 0.7 times
PyTorch's speed. PyTorch's times include its Python call.
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from compare import THREADS, output_of

SOURCE = Path(__file__).resolve().with_suffix(".tensor")
LEAST_SPEED = 0.7

SQUARE = [(31, 31, 31), (127, 127, 127), (257, 255, 259), (1023, 1025, 513)]
THIN = [(1, 1000, 1001), (1001, 1000, 1), (1, 2048, 2048), (3, 1000, 1001), (1001, 1000, 3), (17, 1023, 1025)]
SHALLOW = [(1000, 1, 1000), (1000, 3, 1000), (100_000, 3, 3), (3, 3, 100_000), (100_000, 16, 1)]
DEEP = [(1, 1_000_000, 1), (3, 100_000, 3), (33, 20_000, 35)]
PRODUCTS = [dict(zip("MKN", shape)) for shape in SQUARE + THIN + SHALLOW + DEEP]
BATCHES = [(10_000, 3, 3, 1), (10_000, 4, 4, 4), (10_000, 1, 64, 1), (1000, 16, 16, 16), (200, 49, 32, 49)]
WIDTHS = [3, 7, 10, 17, 33, 100, 257, 768, 4097, 50_257]
ROWS = [{"M": 1_000_000 // width, "N": width} for width in WIDTHS]


@dataclass
class Operator:
    """`shapes` spells each argument's dimensions, one letter each."""

    shapes: list[str]
    peer: Callable[..., torch.Tensor]
    points: list[dict[str, int]]


OPERATORS = {
    "plain": Operator(["MK", "KN"], torch.matmul, PRODUCTS),
    "right_transposed": Operator(["MK", "NK"], lambda a, b: a @ b.T, PRODUCTS),
    "left_transposed": Operator(["KM", "KN"], lambda a, b: a.T @ b, PRODUCTS),
    "batched": Operator(["BMK", "BKN"], torch.matmul, [dict(zip("BMKN", shape)) for shape in BATCHES]),
    "row_sum": Operator(["MN"], lambda x: x.sum(1), ROWS),
    "row_softmax": Operator(["MN"], lambda x: x.softmax(1), ROWS),
    "row_norm": Operator(["MN", "N", "N"], lambda x, w, b: torch.layer_norm(x, w.shape, w, b), ROWS),
    "row_bias": Operator(["MN", "N"], torch.add, ROWS),
    "column_sum": Operator(["MN"], lambda x: x.sum(0), ROWS),
    "column_softmax": Operator(["MN"], lambda x: x.softmax(0), ROWS),
}


def time_torch(operator: Operator, sizes: dict[str, int], seconds: float) -> float:
    inputs = [torch.randn([sizes[name] for name in shape]) for shape in operator.shapes]
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 7 or time.perf_counter() < deadline:
        start = time.perf_counter()
        operator.peer(*inputs)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def time_tensor(name: str, sizes: dict[str, int], args: argparse.Namespace) -> float:
    command = [args.tensor, "bench", SOURCE, "--fn", name, "--backend", args.backend, "--json"]
    command += ["--threads", THREADS, "--seconds", args.seconds, *(f"--dim={d}={size}" for d, size in sizes.items())]
    return float(json.loads(output_of(command))[0]["median_s"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("operators", nargs="*", help=f"any of {', '.join(OPERATORS)}; all by default")
    parser.add_argument("--tensor", required=True, help="path of the tensor command")
    parser.add_argument("--backend", default="aot")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=0.1, help="how long to time each side of a point")
    args = parser.parse_args()
    if unknown := set(args.operators) - set(OPERATORS):
        parser.error(f"no operator is named {', '.join(sorted(unknown))}")
    torch.set_num_threads(THREADS)

    speeds = []
    for name in args.operators or OPERATORS:
        operator = OPERATORS[name]
        for sizes in operator.points:
            rounds = [
                (time_torch(operator, sizes, args.seconds), time_tensor(name, sizes, args)) for _ in range(args.rounds)
            ]
            peer, ours = (min(times) for times in zip(*rounds))
            speeds.append(peer / ours)
            point = " ".join(f"{d}={size}" for d, size in sizes.items())
            verdict = f"{peer / ours:6.2f}x" + ("  cliff" if peer / ours < LEAST_SPEED else "")
            print(
                f"{name:17}{point:26} torch {peer * 1e6:8.1f} µs | {args.backend} {ours * 1e6:8.1f} µs {verdict}",
                flush=True,
            )
    print(f"{len(speeds)} points: lowest {min(speeds):.2f}x, geometric mean {statistics.geometric_mean(speeds):.2f}x")
    return min(speeds) < LEAST_SPEED


if __name__ == "__main__":
    sys.exit(main())
