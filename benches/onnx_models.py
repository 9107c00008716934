"""Exports pretrained models to ONNX, checks `tensor` against ONNX Runtime at two shapes each, and times both.

    onnx_models.py --tensor target/release/tensor --folder models [--exporter dynamo] [--rounds 3] [MODEL ...]

It needs the packages of workloads/requirements.txt and `transformers`, and downloads the weights by name. A model that
is already in the folder is not exported again. The run fails if an output is off by more than 1e-4 of its largest value.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from safetensors.numpy import load_file, save_file

TOLERANCE = 1e-4
# Dynamic quantisation rounds every activation to 8 bits, so a difference in the last bit can move it by a whole step.
QUANTIZED_TOLERANCE = 0.1

Inputs = dict[str, np.ndarray]
random = np.random.default_rng(0)


def tokens(*names: str) -> Callable[[int, int], Inputs]:
    def make(batch: int, length: int) -> Inputs:
        ids = random.integers(1000, 20000, (batch, length))
        mask = np.ones_like(ids)
        mask[1:, length - length // 4 :] = 0
        every = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        return {name: every[name] for name in names}

    return make


def images(batch: int, side: int) -> Inputs:
    return {"pixel_values": random.standard_normal((batch, 3, side, side), np.float32)}


def spectrograms(batch: int, frames: int) -> Inputs:
    return {"input_features": random.standard_normal((batch, 80, frames), np.float32)}


@dataclass
class Model:
    repository: str
    # A file of the repository, or the class of `transformers` to export.
    source: str
    inputs: Callable[[int, int], Inputs]
    shapes: list[tuple[int, int]]
    dynamic: dict[int, str]


TEXT, TEXT_SHAPES = {0: "batch", 1: "length"}, [(1, 128), (4, 48)]
MASKED, TYPED = tokens("input_ids", "attention_mask"), tokens("input_ids", "attention_mask", "token_type_ids")
MODELS = {
    "minilm": Model("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", TYPED, TEXT_SHAPES, TEXT),
    "minilm_quantized": Model("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", TYPED, TEXT_SHAPES, TEXT),
    "resnet50": Model("microsoft/resnet-50", "AutoModelForImageClassification", images, [(1, 224), (4, 224)], {0: "batch"}),
    "distilbert": Model("distilbert/distilbert-base-uncased", "AutoModel", MASKED, TEXT_SHAPES, TEXT),
    "gpt2": Model("openai-community/gpt2", "AutoModelForCausalLM", MASKED, TEXT_SHAPES, TEXT),
    "whisper_encoder": Model("openai/whisper-tiny", "WhisperModel", spectrograms, [(1, 3000), (2, 3000)], {0: "batch"}),
}  # fmt: skip


def export(model: Model, exporter: str, path: Path) -> None:
    # These take seconds to import, and are needed only once.
    import torch
    import transformers

    network = getattr(transformers, model.source).from_pretrained(model.repository).eval()
    network.config.use_cache = False
    example = {name: torch.from_numpy(value) for name, value in model.inputs(*model.shapes[1]).items()}

    class FirstOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.net = network.encoder if model.source == "WhisperModel" else network

        def forward(self, *values: Any) -> Any:
            return self.net(**dict(zip(example, values)))[0]

    options: dict[str, Any] = {"dynamic_shapes": (tuple(model.dynamic for _ in example),)}
    if exporter == "torchscript":
        options = {"dynamo": False, "dynamic_axes": dict.fromkeys(example, model.dynamic)}
    arguments = tuple(example.values())
    torch.onnx.export(FirstOutput().eval(), arguments, path, input_names=list(example), output_names=["out"], **options)


def obtain(name: str, exporter: str, folder: Path) -> Path:
    model = MODELS[name]
    is_published = model.source.endswith(".onnx")
    path = folder / (f"{name}.onnx" if is_published else f"{name}_{exporter}.onnx")
    if path.exists():
        return path
    if is_published:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download(model.repository, model.source), path)
    else:
        export(model, exporter, path)
    return path


def peer_seconds(session: Any, inputs: Inputs, seconds: float) -> float:
    samples: list[float] = []
    while len(samples) < 7 or sum(samples) < seconds:
        start = time.perf_counter()
        session.run(None, inputs)
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def compare(args: argparse.Namespace, path: Path, inputs: Inputs) -> tuple[float, float, float]:
    """The error as a share of the largest output, and the best seconds of ONNX Runtime and of ours."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = args.threads
    session = onnxruntime.InferenceSession(path, options)
    expected = dict(zip([output.name for output in session.get_outputs()], session.run(None, inputs)))
    with tempfile.TemporaryDirectory() as folder:
        given, result = Path(folder, "in.safetensors"), Path(folder, "out.safetensors")
        save_file(inputs, given)
        common = [str(path), "--input", str(given), "--backend", args.backend, "--threads", str(args.threads)]
        subprocess.run([args.tensor, "run", *common, "--output", result], check=True)
        got = load_file(result)
        error = max(float(np.abs(got[name] - right).max() / np.abs(right).max()) for name, right in expected.items())
        theirs, ours = [], []
        for _ in range(args.rounds):
            theirs.append(peer_seconds(session, inputs, args.seconds))
            command = [args.tensor, "bench", *common, "--json", "--seconds", str(args.seconds)]
            ours.append(json.loads(subprocess.run(command, check=True, capture_output=True).stdout)[0]["median_s"])
    return error, min(theirs, default=np.nan), min(ours, default=np.nan)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--tensor", help="the command; without it, the models are only exported")
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--exporter", choices=["dynamo", "torchscript"], default="dynamo")
    parser.add_argument("--backend", default="jit")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="0 only checks the outputs")
    parser.add_argument("--seconds", type=float, default=1.0)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    paths = {name: obtain(name, args.exporter, args.folder) for name in args.models}
    if not args.tensor:
        return 0

    print("| Model | Shape | Error | ONNX Runtime, ms | Ours, ms | Speed |\n|---|---|---|---|---|---|")
    agrees, speeds = True, []
    for name, path in paths.items():
        is_quantized = "quantized" in name
        for shape in MODELS[name].shapes:
            error, theirs, ours = compare(args, path, MODELS[name].inputs(*shape))
            agrees &= error <= (QUANTIZED_TOLERANCE if is_quantized else TOLERANCE)
            if not is_quantized:
                speeds.append(theirs / ours)
            times = f"{1e3 * theirs:.1f} | {1e3 * ours:.1f} | {theirs / ours:.2f}"
            print(f"| `{name}` | {shape[0]} × {shape[1]} | {error:.0e} | {times} |", flush=True)
    if args.rounds and speeds:
        print(f"The float models' geometric mean is {statistics.geometric_mean(speeds):.2f}, the least {min(speeds):.2f}.")
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
