"""The workloads in JAX: each is one jitted function, its state donated and updated in place."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax, nn

Tree = dict[str, Array]


def linear(w: Tree, name: str, x: Array) -> Array:
    y = x @ w[f"{name}.weight"].T
    return y + w[f"{name}.bias"] if f"{name}.bias" in w else y


def conv(w: Tree, name: str, x: Array, stride: int = 1) -> Array:
    kernel = w[f"{name}.weight"]
    y = lax.conv_general_dilated(x, kernel, (stride, stride), [(kernel.shape[-1] // 2,) * 2] * 2)
    return y + w[f"{name}.bias"][:, None, None] if f"{name}.bias" in w else y


def max_pool(x: Array, size: int, stride: int, pad: int) -> Array:
    padding = [(0, 0), (0, 0), (pad, pad), (pad, pad)]
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, size, size), (1, 1, stride, stride), padding)


def normalize(x: Array, weight: Array, bias: Array, axis: int = -1) -> Array:
    centred = x - x.mean(axis, keepdims=True)
    return centred * lax.rsqrt((centred**2).mean(axis, keepdims=True) + 1e-5) * weight + bias


def layer_norm(w: Tree, name: str, x: Array) -> Array:
    return normalize(x, w[f"{name}.weight"], w[f"{name}.bias"])


def cross_entropy(logits: Array, labels: Array) -> Array:
    return (nn.logsumexp(logits, -1) - jnp.take_along_axis(logits, labels[..., None], -1)[..., 0]).mean()


def attention(q: Array, k: Array, v: Array, causal: bool = True) -> Array:
    scores = q @ k.swapaxes(-1, -2) * q.shape[-1] ** -0.5
    if causal:
        scores = jnp.where(jnp.tri(q.shape[-2], dtype=bool), scores, -jnp.inf)
    return nn.softmax(scores) @ v


def pull_back(function: Callable, args: tuple, dy: Array) -> tuple:
    y, back = jax.vjp(function, *args)
    return (y, *back(dy))


def makemore(w: Tree, x: Array) -> Array:
    hidden = linear(w, "hidden", w["embed.weight"][x].reshape(len(x), -1))
    return linear(w, "head", jnp.tanh(normalize(hidden, w["norm.weight"], w["norm.bias"], 0)))


def cnn(w: Tree, x: Array) -> Array:
    for name in ("conv1", "conv2"):
        x = max_pool(nn.relu(conv(w, name, x)), 2, 2, 0)
    return linear(w, "head", x.reshape(len(x), -1))


def lstm(w: Tree, x: Array) -> Array:
    def cell(state: Any, step_input: Array) -> tuple:
        i, f, g, o = jnp.split(step_input + linear(w, "hidden", state[0]), 4, -1)
        c = nn.sigmoid(f) * state[1] + nn.sigmoid(i) * jnp.tanh(g)
        return (nn.sigmoid(o) * jnp.tanh(c), c), None

    zero = jnp.zeros((x.shape[1], 128))
    return linear(w, "head", lax.scan(cell, (zero, zero), linear(w, "input", x))[0][0])


def gpt(
    w: Tree, tokens: Array, heads: int, past: int = 0, attend: Callable = lambda layer, q, k, v: attention(q, k, v)
) -> Array:
    batch, time = tokens.shape
    x = w["wte.weight"][tokens] + w["wpe.weight"][past : past + time]
    for layer in range(sum(name.endswith("qkv.weight") for name in w)):
        h = f"h.{layer}"
        qkv = linear(w, f"{h}.qkv", layer_norm(w, f"{h}.ln_1", x))
        attended = attend(layer, *qkv.reshape(batch, time, 3, heads, -1).transpose(2, 0, 3, 1, 4))
        x = x + linear(w, f"{h}.proj", attended.swapaxes(1, 2).reshape(x.shape))
        x = x + linear(w, f"{h}.down", nn.gelu(linear(w, f"{h}.up", layer_norm(w, f"{h}.ln_2", x))))
    return x


def gpt_logits(w: Tree, x: Array) -> Array:
    return linear(w, "wte", layer_norm(w, "ln_f", x))


def resnet(w: Tree, x: Array) -> Array:
    def conv_norm(conv_name: str, norm_name: str, x: Array, stride: int = 1) -> Array:
        weight, bias, mean, var = (
            w[f"{norm_name}.{k}"][:, None, None] for k in ("weight", "bias", "running_mean", "running_var")
        )
        return (conv(w, conv_name, x, stride) - mean) * (weight * lax.rsqrt(var + 1e-5)) + bias

    x = max_pool(nn.relu(conv_norm("conv1", "bn1", x, 2)), 3, 2, 1)
    for b in (f"layer{stage}.{block}" for stage in range(1, 5) for block in range(2)):
        stride = 2 if f"{b}.downsample.0.weight" in w else 1
        y = conv_norm(f"{b}.conv2", f"{b}.bn2", nn.relu(conv_norm(f"{b}.conv1", f"{b}.bn1", x, stride)))
        x = nn.relu(y + (conv_norm(f"{b}.downsample.0", f"{b}.downsample.1", x, 2) if stride > 1 else x))
    return linear(w, "fc", x.mean((2, 3)))


PURE: dict[str, Callable] = {
    "bias_gelu": lambda w, t: nn.gelu(t["x"] + t["bias"]),
    "masked_softmax": lambda w, t: nn.softmax(jnp.where(t["mask"], -jnp.inf, t["scores"] * 0.125)),
    "residual_norm": lambda w, t: pull_back(
        lambda x, weight, bias: normalize(x + t["skip"], weight, bias), (t["x"], t["weight"], t["bias"]), t["dy"]
    ),
    "classifier_loss": lambda w, t: jax.value_and_grad(cross_entropy)(t["logits"], t["labels"]),
    "square_matmul": lambda w, t: t["a"] @ t["b"],
    "causal_attention": lambda w, t: pull_back(attention, (t["q"], t["k"], t["v"]), t["dy"]),
    "policy": lambda w, t: jnp.tanh(linear(w, "fc3", nn.elu(linear(w, "fc2", nn.elu(linear(w, "fc1", t["x"])))))),
    "gpt2_prefill": lambda w, t: gpt_logits(w, gpt(w, t["x"], 12)[:, -1]),
    "resnet18": lambda w, t: resnet(w, t["x"]),
}

# The logits, and the learning rate of plain SGD (None: AdamW).
TRAINED: dict[str, tuple[Callable, float | None]] = {
    "makemore_step": (makemore, 0.1),
    "mlp_step": (lambda w, x: linear(w, "fc2", nn.relu(linear(w, "fc1", x))), None),
    "cnn_step": (cnn, 0.01),
    "lstm_step": (lstm, 0.1),
    "gpt_step": (lambda w, x: gpt_logits(w, gpt(w, x, 4)), None),
}


def training(logits: Callable, sgd_rate: float | None, weights: Tree) -> tuple[Callable, Any]:
    def step(state: Any, _: Tree, t: Tree) -> tuple:
        w, m, v, count = state
        loss, g = jax.value_and_grad(lambda w: cross_entropy(logits(w, t["x"]), t["y"]))(w)
        if sgd_rate:
            return ({k: w[k] - sgd_rate * g[k] for k in w}, m, v, count), loss
        count += 1
        m = {k: 0.9 * m[k] + 0.1 * g[k] for k in w}
        v = {k: 0.999 * v[k] + 0.001 * g[k] ** 2 for k in w}
        rate, correction = 1e-4 / (1 - 0.9**count), lax.rsqrt(1 - 0.999**count)
        w = {k: w[k] * (1 - 1e-6) - rate * m[k] / (jnp.sqrt(v[k]) * correction + 1e-8) for k in w}
        return (w, m, v, count), loss

    moments: list[Tree] = [{} if sgd_rate else jax.tree.map(jnp.zeros_like, weights) for _ in range(2)]
    return step, (weights, *moments, jnp.zeros(()))


def adam_update(state: Any, _: Tree, t: Tree) -> tuple:
    m, v = 0.9 * state["m"] + 0.1 * t["g"], 0.999 * state["v"] + 0.001 * t["g"] ** 2
    return {"p": state["p"] - 0.001 * m / (jnp.sqrt(v) + 1e-8), "m": m, "v": v}, None


def gpt2_decode(cache: Tree, w: Tree, t: Tree, past: int = 128) -> tuple:
    cache = dict(cache)

    def attend(layer: int, q: Array, k: Array, v: Array) -> Array:
        for name, new in ((f"keys.{layer}", k), (f"values.{layer}", v)):
            cache[name] = cache[name].at[:, :, past : past + 1].set(new)
        keys, values = (cache[f"{name}.{layer}"][:, :, : past + 1] for name in ("keys", "values"))
        return attention(q, keys, values, causal=False)

    logits = gpt_logits(w, gpt(w, t["x"], 12, past, attend)[:, -1])
    return cache, logits


def runner(name: str, tensors: dict) -> Callable:
    inputs = {k: jnp.array(v) for k, v in tensors.items()}
    weights = {k.removeprefix("model."): inputs.pop(k) for k in list(inputs) if k.startswith("model.")}
    step: Callable
    if name in TRAINED:
        (step, state), weights = training(*TRAINED[name], weights), {}
    elif name == "adam_update":
        step, state = adam_update, {k: inputs.pop(k) for k in "pmv"}
    elif name == "gpt2_decode":
        step, state = gpt2_decode, {k: inputs.pop(k) for k in list(inputs) if k != "x"}
    else:
        step, state = (lambda state, w, t: (state, PURE[name](w, t))), ()
    step = jax.jit(step, donate_argnums=0)

    def run() -> Any:
        nonlocal state
        state, result = step(state, weights, inputs)
        return jax.block_until_ready(state if result is None else result)

    return run
