#!/usr/bin/env python3
"""Draws how many times as fast as the fastest peer each workload runs.

    chart.py SECONDS.json > CHART.svg

The input is what `compare.py --json` writes.
"""

import json
import math
import sys
from html import escape
from pathlib import Path

PEERS = ("torch", "torch.compile", "jax", "onnxruntime")
TICKS = (0.5, 1, 2, 4, 8, 16)
WIDTH, LEFT, TOP, ROW, DOUBLING = 760, 140, 56, 24, 92


def position(speed: float) -> float:
    """The scale is logarithmic, so that twice as fast and half as fast are equally far from a tie."""
    return LEFT + DOUBLING * math.log2(max(speed, TICKS[0]) / TICKS[0])


def text(x: float, y: float, content: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(content)}</text>'


def chart(table: dict[str, dict[str, float]]) -> str:
    bottom = TOP + ROW * len(table)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 12}" width="{WIDTH}"',
        ' font-family="sans-serif" font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(LEFT, 20, "Speed of aot over the fastest of PyTorch, torch.compile, JAX and ONNX Runtime"),
    ]
    for tick in TICKS:
        x, colour = position(tick), "#222" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x:.0f} {TOP - 4}V{bottom}" stroke="{colour}"/>')
        parts.append(text(x, TOP - 10, f"{tick}x", "middle"))
    for number, (workload, row) in enumerate(table.items()):
        seconds, peer = min((row[peer], peer) for peer in PEERS if peer in row and not math.isnan(row[peer]))
        speed, y = seconds / row["aot"], TOP + ROW * number
        start, end = sorted((position(1), position(speed)))
        colour = "#2b7bba" if speed >= 1 else "#c8553d"
        parts.append(f'<rect x="{start:.1f}" y="{y + 3}" width="{end - start:.1f}" height="17" fill="{colour}"/>')
        parts.append(text(LEFT - 8, y + 16, workload, "end"))
        parts.append(text(end + 6, y + 16, f"{speed:.2f}x {peer}"))
    return "\n".join([*parts, "</svg>"])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(chart(json.loads(Path(sys.argv[1]).read_text())))
