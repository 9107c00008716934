#!/usr/bin/env python3
"""Times the workloads on the `tensor` command and on its peers, side by side.

    compare.py [WORKLOAD|GROUP ...] [--tensor PATH] [--backends aot,jit,eager] [--peers ...]

Every contestant runs in a process of its own on the same inputs and the same two threads. Its
result on the third call must match PyTorch's before its time counts. Contestants take turns for
several rounds; the figure is the best round's median.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

HERE = Path(__file__).resolve().parent
THREADS = 2
CALLS_BEFORE_CHECK = 3
GROUPS = {
    "kernels": [
        "bias_gelu",
        "masked_softmax",
        "residual_norm",
        "classifier_loss",
        "adam_update",
        "square_matmul",
        "causal_attention",
    ],
    "training": ["makemore_step", "mlp_step", "cnn_step", "lstm_step", "gpt_step"],
    "inference": ["policy", "gpt2_prefill", "gpt2_decode", "resnet18"],
}
# These two groups run only when named, and have no version in JAX.
UNTUNED = {
    "models": ["mobilenet", "convnext", "unet", "vit", "batched_decode", "nbody",
               "resnet_step", "recommender_step", "pinn_step", "graph_step"],
    "cliffs": ["pair_forces", "shifted_loss", "rolled_stencil", "wide_depthwise", "wide_pool", "inverted_block",
               "norm_upsample", "few_rows", "row_update", "chosen_experts", "row_cumsum", "one_head",
               "biased_attention"],
}  # fmt: skip
ONNX_WORKLOADS = {"policy", "gpt2_prefill", "resnet18", "mobilenet", "convnext", "unet", "vit"}
PEERS = ["torch", "torch.compile", "jax", "onnxruntime"]


def source_of(workload: str) -> Path:
    return next(path for path in HERE.glob("*.tensor") if f"pub fn {workload}(" in path.read_text())


def results_of(value: Any) -> dict[str, np.ndarray]:
    if isinstance(value, dict):  # Arguments updated in place.
        return {name: np.array(item) for name, item in value.items()}
    if isinstance(value, (tuple, list)):
        return {f"out.{i}": np.array(item, order="C") for i, item in enumerate(value)}
    return {"out": np.array(value, order="C")}


def onnx_runner(workload: str, folder: Path) -> Callable[[], Any]:
    import onnxruntime

    model = folder / "model.onnx"
    if not model.exists():
        import torch
        import torch_peer

        case = torch_peer.build(workload)
        torch.onnx.export(case.model, (case.inputs["x"],), model, input_names=["x"], verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session, feed = onnxruntime.InferenceSession(model, options), {"x": load_file(folder / "in.safetensors")["x"]}
    return lambda: session.run(None, feed)[0]


def peer_runner(peer: str, workload: str, folder: Path) -> Callable[[], Any]:
    if peer == "onnxruntime":
        return onnx_runner(workload, folder)
    if peer == "jax":
        import jax_peer

        return jax_peer.runner(workload, load_file(folder / "in.safetensors"))
    import torch
    import torch_peer

    torch.set_num_threads(THREADS)
    case = torch_peer.build(workload)
    if not (folder / "in.safetensors").exists():
        save_file({k: v.numpy() for k, v in case.tensors().items()}, folder / "in.safetensors")
        (folder / "dims.json").write_text(json.dumps(case.dims))
    return case.runner(compiled=peer == "torch.compile")


def worker(peer: str, workload: str, folder: Path) -> None:
    run = peer_runner(peer, workload, folder)
    start = time.perf_counter()
    run()
    first_call = time.perf_counter() - start
    for _ in range(CALLS_BEFORE_CHECK - 1):
        result = run()
    save_file(results_of(result), folder / f"{peer}.safetensors")
    times: list[float] = []
    deadline = time.perf_counter() + 1.5
    while len(times) < 7 or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    print(json.dumps({"median_s": statistics.median(times), "first_call_s": first_call}))


def output_of(command: list, **env: str) -> str:
    done = subprocess.run(
        [str(word) for word in command], check=False, capture_output=True, text=True, env={**os.environ, **env}
    )
    if done.returncode:
        raise RuntimeError((done.stderr.strip().splitlines() or [f"exit {done.returncode}"])[-1])
    return done.stdout


def time_peer(peer: str, workload: str, folder: Path) -> float:
    # Keep freed blocks in the heap, as a tuned deployment would, so peers pay no page faults.
    env = {"MALLOC_MMAP_THRESHOLD_": "1073741824", "MALLOC_TRIM_THRESHOLD_": "4294967296"}
    if workload in {*GROUPS["inference"], *ONNX_WORKLOADS, "batched_decode"}:
        env["TORCHINDUCTOR_FREEZING"] = "1"
    lines = output_of([sys.executable, __file__, "--worker", peer, workload, folder], **env).splitlines()
    return json.loads(lines[-1])["median_s"]


def time_tensor(tensor: str, backend: str, workload: str, folder: Path) -> float:
    args = [source_of(workload), "--fn", workload, "--backend", backend, "--threads", THREADS]
    args += ["--input", folder / "in.safetensors"]
    for name, size in json.loads((folder / "dims.json").read_text()).items():
        args += ["--dim", f"{name}={size}"]
    if workload in ("mlp_step", "gpt_step"):
        args += ["--init", "opt"]
    output_of([tensor, "run", *args, "--repeat", CALLS_BEFORE_CHECK, "--output", folder / f"{backend}.safetensors"])
    return json.loads(output_of([tensor, "bench", *args, "--json"]))[0]["median_s"]


def check(contestant: str, folder: Path) -> None:
    got = load_file(folder / f"{contestant}.safetensors")
    for name, expected in load_file(folder / "torch.safetensors").items():
        actual = got[name]
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            raise RuntimeError(f"{name} is {actual.dtype}{actual.shape}, expected {expected.dtype}{expected.shape}")
        error = np.abs(actual - expected).max() / np.abs(expected).max()
        if not error < 5e-5:
            raise RuntimeError(f"{name} differs from PyTorch by {error:.1e} of its largest value")


def measure(workload: str, args: argparse.Namespace) -> dict[str, float]:
    peers = [p for p in args.peers.split(",") if p != "torch" and (p != "onnxruntime" or workload in ONNX_WORKLOADS)]
    peers = [p for p in peers if p != "jax" or any(workload in group for group in GROUPS.values())]
    contestants = ["torch", *peers, *(args.backends.split(",") if args.tensor else [])]
    best = dict.fromkeys(contestants, math.inf)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for contestant in contestants * args.rounds:
            if math.isnan(best[contestant]):
                continue
            try:
                if contestant in PEERS:
                    seconds = time_peer(contestant, workload, folder)
                else:
                    seconds = time_tensor(args.tensor, contestant, workload, folder)
                check(contestant, folder)
                if not seconds > 0:
                    raise RuntimeError(f"it reports {seconds} s")
                best[contestant] = min(best[contestant], seconds)
            except (RuntimeError, LookupError, ValueError, OSError, SafetensorError) as error:
                print(f"{workload} on {contestant} failed: {error}", file=sys.stderr)
                best[contestant] = math.nan
    return best


def main() -> int:
    if sys.argv[1:2] == ["--worker"]:
        worker(sys.argv[2], sys.argv[3], Path(sys.argv[4]))
        return 0
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(GROUPS))
    parser.add_argument("--tensor", help="path of the tensor command; without it only the peers run")
    parser.add_argument("--backends", default="aot,jit,eager")
    parser.add_argument("--peers", default=",".join(PEERS))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--json", type=Path, help="also write the seconds here")
    args = parser.parse_args()

    table = {}
    for workload in (w for name in args.workloads for w in (GROUPS | UNTUNED).get(name, [name])):
        row = table[workload] = measure(workload, args)
        fastest_peer = min((s for name, s in row.items() if name in PEERS and not math.isnan(s)), default=math.nan)
        cells = (
            f"{n} {s * 1e3:.4g} ms" + ("" if n in PEERS else f" ({fastest_peer / s:.2f}x)") for n, s in row.items()
        )
        print(f"{workload:17}", " | ".join(cells), flush=True)
    if args.json:
        args.json.write_text(json.dumps(table, indent=1))
    return any(math.isnan(seconds) for row in table.values() for seconds in row.values())


if __name__ == "__main__":
    sys.exit(main())
