#!/usr/bin/env python3
"""Compares the built `llama` example with llama.cpp on GGUF files: speed on two threads, perplexity and peak memory.

    llama.py target/release/examples/llama FILE.gguf ... [--text FILE]

It needs `llama-cpp-python`, built for this CPU. The two take turns, and each one's best round counts.
"""

import argparse
import os
import re
import subprocess
import time
from pathlib import Path

import numpy as np
from llama_cpp import Llama, llama_synchronize

THREADS = 2
ROUNDS = 5
SCORED = 2048


def ours(example: Path, model: Path, *arguments: object) -> tuple[list[float], float]:
    """The numbers that the example prints, and its peak memory in bytes."""
    command = [str(word) for word in (example, "--model", model, "--threads", THREADS, *arguments)]
    # A child of this process would begin with its peak, so the kernel's own count for the new program is watched.
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as child:
        peak = 0.0
        while child.poll() is None:
            found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text())
            peak = 1024 * float(found[1]) if found else peak
            time.sleep(0.02)
        text = child.communicate()[0]
    if child.returncode != 0:
        raise SystemExit(f"{' '.join(command)} failed")
    return [float(number) for number in re.findall(r"\d+(?:\.\d+)?", text)], peak


def load(model: Path, context: int, logits_all: bool = False) -> Llama:
    return Llama(
        str(model),
        n_ctx=context,
        n_threads=THREADS,
        n_threads_batch=THREADS,
        flash_attn=True,
        logits_all=logits_all,
        verbose=False,
    )


def their_speeds(llama: Llama) -> list[float]:
    def speed(calls: list[list[int]]) -> float:
        start = time.perf_counter()
        for tokens in calls:
            llama.eval(tokens)
        llama_synchronize(llama.ctx)
        return sum(map(len, calls)) / (time.perf_counter() - start)

    llama.reset()
    return [speed([list(range(100, 228))]), speed([[token] for token in range(300, 364)])]


def their_perplexity(model: Path, text: Path) -> float:
    llama = load(model, SCORED, logits_all=True)
    tokens = llama.tokenize(text.read_bytes()[: 16 * SCORED])[:SCORED]
    llama.eval(tokens)
    losses = [np.logaddexp.reduce(row.astype(np.float64)) - row[token] for row, token in zip(llama.scores, tokens[1:])]
    return float(np.exp(np.mean(losses)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("example", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--text", type=Path, help="compare the perplexity of this text, and no speed")
    parser.add_argument("--turns", type=int, default=2)
    arguments = parser.parse_args()
    for model in arguments.models:
        if arguments.text:
            own = ours(arguments.example, model, "--perplexity", arguments.text)[0][0]
            other = their_perplexity(model, arguments.text)
            print(f"{model.name}: perplexity {own:.3f}, llama.cpp {other:.3f}, {own / other - 1:+.2%}")
            continue
        llama, own_rounds, other_rounds = load(model, 256), [], []
        for _ in range(arguments.turns):
            other_rounds += [their_speeds(llama) for _ in range(ROUNDS)]
            own_rounds.append(ours(arguments.example, model, "--bench")[0])
        pairs = zip(("prefill", "decode"), np.max(own_rounds, axis=0), np.max(other_rounds, axis=0))
        speeds = ", ".join(f"{name} {own:.0f} against {other:.0f} ({own / other:.2f})" for name, own, other in pairs)
        peak = ours(arguments.example, model, "--tokens", 128, "Tell me a long story.")[1]
        print(f"{model.name}: {speeds}; a chat peaks at {peak / os.path.getsize(model):.2f} times the file", flush=True)


if __name__ == "__main__":
    main()
