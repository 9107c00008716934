"""The workloads in PyTorch, written the fastest ordinary way (fused operators and optimizers).

Each workload builds a Case from a fixed seed, so this file also supplies every other
contestant's inputs and the reference result.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module

import torch
import torch.nn.functional as F
from torch import Tensor, nn, randint, randn


@dataclass
class Case:
    """`function` takes `inputs` in order. With an `optimizer` it returns the loss to minimise."""

    function: Callable
    inputs: dict[str, Tensor]
    model: nn.Module | None = None
    optimizer: torch.optim.Optimizer | None = None
    differentiate: tuple[str, ...] = ()
    dims: dict[str, int] = field(default_factory=dict)

    def tensors(self) -> dict[str, Tensor]:
        weights = self.model.state_dict() if self.model else {}
        named = {f"model.{k}": v for k, v in weights.items() if "num_batches" not in k}
        return {k: v.detach().contiguous() for k, v in {**named, **self.inputs}.items()}

    def runner(self, compiled: bool) -> Callable:
        function = torch.compile(self.function, dynamic=False) if compiled else self.function
        wrt = [self.inputs[name].requires_grad_() for name in self.differentiate]
        args = [v for k, v in self.inputs.items() if k != "dy"]

        def train() -> Tensor:
            assert self.optimizer
            self.optimizer.zero_grad()
            loss = function(*args)
            loss.backward()
            self.optimizer.step()
            return loss.detach()

        def pull_back() -> tuple[Tensor, ...]:
            y = function(*args)
            return (y.detach(), *torch.autograd.grad(y, wrt, self.inputs.get("dy")))

        if self.optimizer:
            return train
        return pull_back if wrt else torch.no_grad()(lambda: function(*args))


def bias_gelu() -> Case:
    return Case(lambda x, b: F.gelu(x + b, approximate="tanh"), {"x": randn(4096, 1024), "bias": randn(1024)})


def masked_softmax() -> Case:
    inputs = {"scores": randn(48, 256, 256), "mask": torch.ones(256, 256).triu(1).bool()}
    return Case(lambda s, m: (s * 0.125).masked_fill(m, -torch.inf).softmax(-1), inputs)


def residual_norm() -> Case:
    inputs = {"x": randn(4096, 768), "skip": randn(4096, 768), "weight": randn(768), "bias": randn(768)}
    return Case(
        lambda x, skip, w, b: F.layer_norm(x + skip, (768,), w, b),
        {**inputs, "dy": randn(4096, 768)},
        differentiate=("x", "weight", "bias"),
    )


def classifier_loss() -> Case:
    inputs = {"logits": randn(1024, 4096), "labels": randint(4096, (1024,))}
    return Case(lambda logits, labels: F.cross_entropy(logits, labels), inputs, differentiate=("logits",))


def adam_update() -> Case:
    def update(p: Tensor, m: Tensor, v: Tensor, g: Tensor) -> dict[str, Tensor]:
        m.lerp_(g, 0.1)
        v.mul_(0.999).addcmul_(g, g, value=0.001)
        p.addcdiv_(m, v.sqrt().add_(1e-8), value=-0.001)
        return {"p": p, "m": m, "v": v}

    n = 1 << 22
    return Case(update, {"p": randn(n), "m": randn(n), "v": torch.rand(n) + 0.1, "g": randn(n)})


def square_matmul() -> Case:
    return Case(lambda a, b: a @ b, {"a": randn(1024, 1024), "b": randn(1024, 1024)})


def causal_attention() -> Case:
    inputs = {name: randn(4, 12, 256, 64) for name in ("q", "k", "v", "dy")}

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    return Case(attend, inputs, differentiate=("q", "k", "v"))


def classifier(model: nn.Module, logits: Callable, optimizer: torch.optim.Optimizer, x: Tensor, y: Tensor) -> Case:
    return Case(lambda x, y: F.cross_entropy(logits(x).flatten(0, -2), y.flatten()), {"x": x, "y": y}, model, optimizer)


def sgd(model: nn.Module, lr: float) -> torch.optim.Optimizer:
    return torch.optim.SGD(model.parameters(), lr=lr, fused=True)


def adamw(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)


def makemore_step() -> Case:
    m = nn.ModuleDict(
        {
            "embed": nn.Embedding(27, 10),
            "hidden": nn.Linear(30, 200, False),
            "norm": nn.BatchNorm1d(200),
            "head": nn.Linear(200, 27),
        }
    )

    def logits(x: Tensor) -> Tensor:
        return m.head(m.norm(m.hidden(m.embed(x).flatten(1))).tanh())

    return classifier(m, logits, sgd(m, 0.1), randint(27, (32, 3)), randint(27, (32,)))


def mlp_step() -> Case:
    m = nn.ModuleDict({"fc1": nn.Linear(784, 256), "fc2": nn.Linear(256, 10)})
    return classifier(m, lambda x: m.fc2(m.fc1(x).relu()), adamw(m), randn(128, 784), randint(10, (128,)))


def cnn_step() -> Case:
    m = nn.ModuleDict(
        {"conv1": nn.Conv2d(1, 16, 3, 1, 1), "conv2": nn.Conv2d(16, 32, 3, 1, 1), "head": nn.Linear(32 * 49, 10)}
    )

    def logits(x: Tensor) -> Tensor:
        x = F.max_pool2d(m.conv1(x).relu(), 2)
        return m.head(F.max_pool2d(m.conv2(x).relu(), 2).flatten(1))

    return classifier(m, logits, sgd(m, 0.01), randn(64, 1, 28, 28), randint(10, (64,)))


def lstm_step() -> Case:
    m = nn.ModuleDict({"input": nn.Linear(32, 512), "hidden": nn.Linear(128, 512, False), "head": nn.Linear(128, 10)})
    zero, no_bias = torch.zeros(1, 32, 128), torch.zeros(512)

    def logits(x: Tensor) -> Tensor:
        if not torch.compiler.is_compiling():  # The whole-sequence kernel behind nn.LSTM, which does not compile.
            weights = [m.input.weight, m.hidden.weight, m.input.bias, no_bias]
            return m.head(torch.lstm(x, (zero, zero), weights, True, 1, 0.0, True, False, False)[1][0])
        h = c = zero[0]
        for step_input in m.input(x).unbind(0):
            i, f, g, o = (step_input + m.hidden(h)).chunk(4, -1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
        return m.head(h)

    return classifier(m, logits, sgd(m, 0.1), randn(32, 32, 32), randint(10, (32,)))


def policy() -> Case:
    class Policy(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.fc1, self.fc2, self.fc3 = nn.Linear(24, 64), nn.Linear(64, 64), nn.Linear(64, 6)

        def forward(self, x: Tensor) -> Tensor:
            return self.fc3(F.elu(self.fc2(F.elu(self.fc1(x))))).tanh()

    m = Policy().eval()
    return Case(m, {"x": randn(1, 24)}, m)


class Block(nn.Module):
    def __init__(self, d: int, heads: int) -> None:
        super().__init__()
        self.n = heads
        self.ln_1, self.qkv, self.proj = nn.LayerNorm(d), nn.Linear(d, 3 * d), nn.Linear(d, d)
        self.ln_2, self.up, self.down = nn.LayerNorm(d), nn.Linear(d, 4 * d), nn.Linear(4 * d, d)

    def heads(self, x: Tensor) -> tuple[Tensor, ...]:
        return self.qkv(self.ln_1(x)).unflatten(-1, (3, self.n, -1)).permute(2, 0, 3, 1, 4).unbind(0)

    def mix(self, x: Tensor, attended: Tensor) -> Tensor:
        x = x + self.proj(attended.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.ln_2(x)), approximate="tanh"))


class Gpt(nn.Module):
    def __init__(self, vocab: int, context: int, d: int, heads: int, layers: int) -> None:
        super().__init__()
        self.wte, self.wpe, self.ln_f = nn.Embedding(vocab, d), nn.Embedding(context, d), nn.LayerNorm(d)
        self.h = nn.ModuleList(Block(d, heads) for _ in range(layers))
        for embedding in (self.wte, self.wpe):
            nn.init.normal_(embedding.weight, std=0.02)

    def embed(self, tokens: Tensor, past: int) -> Tensor:
        return self.wte(tokens) + self.wpe.weight[past : past + tokens.shape[1]]

    def hidden(self, tokens: Tensor) -> Tensor:
        x = self.embed(tokens, 0)
        for block in self.h:
            x = block.mix(x, F.scaled_dot_product_attention(*block.heads(x), is_causal=True))
        return x

    def logits(self, x: Tensor) -> Tensor:
        return F.linear(self.ln_f(x), self.wte.weight)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.logits(self.hidden(tokens)[:, -1])


def gpt_step() -> Case:
    m = Gpt(65, 64, 128, 4, 4)
    return classifier(m, lambda x: m.logits(m.hidden(x)), adamw(m), randint(65, (12, 64)), randint(65, (12, 64)))


def gpt2_prefill() -> Case:
    m = Gpt(50257, 1024, 768, 12, 12).eval()
    return Case(m, {"x": randint(50257, (1, 128))}, m)


def gpt2_decode() -> Case:
    m, past = Gpt(50257, 1024, 768, 12, 12).eval(), 128

    def decode(token: Tensor, *cache: Tensor) -> Tensor:
        x = m.embed(token, past)
        for block, keys, values in zip(m.h, cache[:12], cache[12:]):
            q, k, v = block.heads(x)
            keys[:, :, past : past + 1], values[:, :, past : past + 1] = k, v
            x = block.mix(x, F.scaled_dot_product_attention(q, keys[:, :, : past + 1], values[:, :, : past + 1]))
        return m.logits(x[:, -1])

    cache = {f"{name}.{i}": randn(1, 12, 256, 64) for name in ("keys", "values") for i in range(12)}
    return Case(decode, {"x": randint(50257, (1, 1)), **cache}, m, dims={"past": past})


def batch_norm(channels: int) -> nn.Module:
    norm = nn.BatchNorm2d(channels)
    norm.running_mean.normal_(std=0.1)
    norm.running_var.uniform_(0.2, 0.6)
    return norm


class BasicBlock(nn.Module):
    def __init__(self, cin: int, cout: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(cin, cout, 3, stride, 1, bias=False), batch_norm(cout)
        self.conv2, self.bn2 = nn.Conv2d(cout, cout, 3, 1, 1, bias=False), batch_norm(cout)
        shortcut = [nn.Conv2d(cin, cout, 1, stride, bias=False), batch_norm(cout)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def stage(cin: int, cout: int, stride: int) -> nn.Module:
    return nn.Sequential(BasicBlock(cin, cout, stride), BasicBlock(cout, cout, 1))


class ResNet18(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1, self.fc = nn.Conv2d(3, 64, 7, 2, 3, bias=False), batch_norm(64), nn.Linear(512, 1000)
        self.layer1, self.layer2 = stage(64, 64, 1), stage(64, 128, 2)
        self.layer3, self.layer4 = stage(128, 256, 2), stage(256, 512, 2)

    def forward(self, x: Tensor) -> Tensor:
        x = F.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


def resnet18() -> Case:
    m = ResNet18().eval()
    return Case(m, {"x": randn(1, 3, 224, 224)}, m)


def gpt2_train() -> Case:
    m = Gpt(50257, 1024, 768, 12, 12)
    return classifier(
        m, lambda x: m.logits(m.hidden(x)), adamw(m), randint(50257, (8, 1024)), randint(50257, (8, 1024))
    )


def resnet18_batch() -> Case:
    m = ResNet18().eval()
    return Case(m, {"x": randn(64, 3, 224, 224)}, m)


def large_matmul() -> Case:
    return Case(lambda a, b: a @ b, {"a": randn(4096, 4096), "b": randn(4096, 4096)})


def build(name: str) -> Case:
    modules = [import_module(module) for module in (__name__, "torch_models", "torch_cliffs")]
    torch.manual_seed(0)
    return next(getattr(module, name) for module in modules if hasattr(module, name))()
