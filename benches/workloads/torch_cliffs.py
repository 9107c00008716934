"""The programs of `cliffs.tensor` in PyTorch."""

import torch.nn.functional as F
from torch import Tensor, randint, randn
from torch_peer import Case


def pair_forces() -> Case:
    def energy(x: Tensor) -> Tensor:
        return ((x[None] - x[:, None]).square().sum(-1) + 0.1).rsqrt().sum()

    return Case(energy, {"x": randn(1000, 3)}, differentiate=("x",))


def shifted_loss() -> Case:
    def loss(logits: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(logits[:, :-1].flatten(0, 1), y[:, 1:].flatten())

    return Case(loss, {"logits": randn(4, 64, 16384), "y": randint(16384, (4, 64))}, differentiate=("logits",))


def rolled_stencil() -> Case:
    def diffuse(u: Tensor) -> Tensor:
        for _ in range(20):
            u = u + 0.1 * (u.roll(1, 0) + u.roll(-1, 0) + u.roll(1, 1) + u.roll(-1, 1) - 4 * u)
        return u

    return Case(diffuse, {"u": randn(512, 512)})


def wide_depthwise() -> Case:
    inputs = {"x": randn(2, 64, 56, 56), "w": randn(64, 1, 9, 9), "dy": randn(2, 64, 56, 56)}
    return Case(lambda x, w: F.conv2d(x, w, padding=4, groups=64), inputs, differentiate=("x", "w"))


def wide_pool() -> Case:
    inputs = {"x": randn(1, 32, 64, 64), "dy": randn(1, 32, 64, 64)}
    return Case(lambda x: F.max_pool2d(x, 13, 1, 6), inputs, differentiate=("x",))


def inverted_block() -> Case:
    def block(x: Tensor, up: Tensor, mix: Tensor, down: Tensor) -> Tensor:
        return F.conv2d(F.relu6(F.conv2d(F.relu6(F.conv2d(x, up)), mix, None, 2, 1, 1, 96)), down)

    return Case(
        block,
        {
            "x": randn(1, 16, 112, 112),
            "up": randn(96, 16, 1, 1),
            "mix": randn(96, 1, 3, 3),
            "down": randn(24, 96, 1, 1),
        },
    )


def norm_upsample() -> Case:
    def block(x: Tensor, w: Tensor) -> Tensor:
        return F.conv2d(F.interpolate(F.silu(F.group_norm(F.conv2d(x, w, padding=1), 8)), scale_factor=2), w, padding=1)

    return Case(
        block,
        {"x": randn(8, 32, 32, 32), "w": 0.1 * randn(32, 32, 3, 3), "dy": randn(8, 32, 64, 64)},
        differentiate=("x", "w"),
    )


def few_rows() -> Case:
    def step(table: Tensor, rows: Tensor) -> dict[str, Tensor]:  # What a sparse embedding's SGD step comes to.
        return {"table": table.index_add_(0, rows, 1 - table[rows].tanh().square(), alpha=-0.1)}

    return Case(step, {"table": randn(200000, 64), "rows": randint(200000, (512,))})


def row_update() -> Case:
    def update(x: Tensor, rows: Tensor) -> dict[str, Tensor]:
        x[0] += 1
        return {"x": x.index_add_(0, rows, -0.1 * x[rows])}

    return Case(update, {"x": randn(40000, 100), "rows": randint(40000, (8,))})


def chosen_experts() -> Case:
    return Case(
        lambda x, w, expert: x @ w[expert],
        {"x": randn(512, 1, 128), "w": randn(8, 128, 256), "expert": randint(8, (512,))},
    )


def row_cumsum() -> Case:
    return Case(lambda x: x.cumsum(-1), {"x": randn(2048, 1024)})


def one_head() -> Case:
    inputs = {name: randn(1, 1, 2048, 64) for name in ("q", "k", "v", "dy")}
    return Case(
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True), inputs, differentiate=("q", "k", "v")
    )


def biased_attention() -> Case:
    inputs = {name: randn(2, 8, 512, 64) for name in "qkv"}
    return Case(
        lambda q, k, v, bias: F.scaled_dot_product_attention(q, k, v, bias[None]),
        {**inputs, "bias": randn(8, 512, 512)},
    )
