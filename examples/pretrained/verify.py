#!/usr/bin/env python3
"""Compares the built `gpt2` and `resnet` examples with PyTorch. It needs torch, transformers, timm and safetensors.

verify.py target/release/examples PICTURE
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

PROMPTS = ["Hello, my dog is", "The theory of relativity states that", "def fibonacci(n):\n    # naïve — 日本語"]
TOLERANCE = 1e-3
TOKENS = 50


def run(*command: object) -> str:
    return subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE, text=True).stdout


def gpt2_agrees(examples: Path, scratch: Path) -> bool:
    tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2")
    model = AutoModelForCausalLM.from_pretrained("openai-community/gpt2").eval()
    agrees = True
    for prompt in PROMPTS:
        text = run(examples / "gpt2", prompt, "--temperature", 0, "--tokens", TOKENS, "--logits", scratch / "l.npy")
        inputs = tokenizer(prompt, return_tensors="pt")
        error = np.abs(np.load(scratch / "l.npy") - model(**inputs).logits[0, -1].numpy()).max()
        greedy = model.generate(**inputs, max_new_tokens=TOKENS, do_sample=False)[0]
        same = text == tokenizer.decode(greedy, skip_special_tokens=True, clean_up_tokenization_spaces=False) + "\n"
        print(f"gpt2 {prompt!r}: logits within {error:.1e}, greedy text {'identical' if same else 'DIFFERENT'}")
        agrees &= bool(error < TOLERANCE) and same
    return agrees


def resnet_agrees(examples: Path, picture: Path, scratch: Path) -> bool:
    print(run(examples / "resnet", picture, "--save", scratch / "r.safetensors"), end="")
    ours = load_file(scratch / "r.safetensors")
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    mean, deviation = (torch.tensor(model.pretrained_cfg[name]) for name in ("mean", "std"))
    x = ((ours["pixels"] / 255 - mean) / deviation).permute(2, 0, 1)[None]
    error = (model(x)[0] - ours["logits"]).abs().max().item()
    print(f"resnet: logits within {error:.1e}")
    return error < TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("examples", type=Path)
    parser.add_argument("picture", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, torch.no_grad():
        outcomes = [gpt2_agrees(args.examples, Path(name)), resnet_agrees(args.examples, args.picture, Path(name))]
    return not all(outcomes)


if __name__ == "__main__":
    sys.exit(main())
