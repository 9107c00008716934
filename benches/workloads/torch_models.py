"""The models of `vision.tensor` and `others.tensor` in PyTorch, with the same names for their weights."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn, randint, randn
from torch_peer import Block, Case, batch_norm, classifier, sgd


class ConvNorm(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
        self.norm = batch_norm(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x))


class Inverted(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1, widen: int = 6) -> None:
        super().__init__()
        wide, self.skips = inputs * widen, stride == 1 and inputs == outputs
        self.up = ConvNorm(inputs, wide) if widen > 1 else None
        self.mix, self.down = ConvNorm(wide, wide, 3, stride, wide), ConvNorm(wide, outputs)

    def forward(self, x: Tensor) -> Tensor:
        y = self.down(F.relu6(self.mix(x if self.up is None else F.relu6(self.up(x)))))
        return x + y if self.skips else y


class InvertedStage(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, more: int) -> None:
        super().__init__()
        self.first = Inverted(inputs, outputs, stride)
        self.rest = nn.Sequential(*(Inverted(outputs, outputs) for _ in range(more)))

    def forward(self, x: Tensor) -> Tensor:
        return self.rest(self.first(x))


class MobileNetV2(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        stages = [(16, 24, 2, 1), (24, 32, 2, 2), (32, 64, 2, 3), (64, 96, 1, 2), (96, 160, 2, 2)]
        self.stem, self.first = ConvNorm(3, 32, 3, 2), Inverted(32, 16, widen=1)
        self.stages = nn.Sequential(*(InvertedStage(*stage) for stage in stages))
        self.last, self.widen, self.head = Inverted(160, 320), ConvNorm(320, 1280), nn.Linear(1280, 1000)

    def forward(self, x: Tensor) -> Tensor:
        x = self.last(self.stages(self.first(F.relu6(self.stem(x)))))
        return self.head(F.relu6(self.widen(x)).mean((2, 3)))


class NextBlock(nn.Module):
    def __init__(self, d: int) -> None:
        super().__init__()
        self.mix, self.norm = nn.Conv2d(d, d, 7, padding=3, groups=d), nn.LayerNorm(d)
        self.up, self.down, self.gain = nn.Linear(d, 4 * d), nn.Linear(4 * d, d), nn.Parameter(torch.rand(d))

    def forward(self, x: Tensor) -> Tensor:
        y = self.norm(self.mix(x).permute(0, 2, 3, 1))
        return x + (self.gain * self.down(F.gelu(self.up(y)))).permute(0, 3, 1, 2)


class NextStage(nn.Module):
    def __init__(self, inputs: int, d: int, patch: int, blocks: int) -> None:
        super().__init__()
        self.shrink, self.norm = nn.Conv2d(inputs, d, patch, patch), nn.LayerNorm(d)
        self.blocks = nn.Sequential(*(NextBlock(d) for _ in range(blocks)))

    def forward(self, x: Tensor) -> Tensor:
        return self.blocks(self.norm(self.shrink(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2))


class ConvNext(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        stages = [(3, 40, 4, 2), (40, 80, 2, 2), (80, 160, 2, 6), (160, 320, 2, 2)]
        self.stages = nn.Sequential(*(NextStage(*stage) for stage in stages))
        self.norm, self.head = nn.LayerNorm(320), nn.Linear(320, 1000)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.norm(self.stages(x).mean((2, 3))))


class DoubleConv(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv1, self.norm1 = nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(8, outputs)
        self.conv2, self.norm2 = nn.Conv2d(outputs, outputs, 3, padding=1), nn.GroupNorm(8, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(self.norm2(self.conv2(F.silu(self.norm1(self.conv1(x))))))


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down1, self.down2, self.middle = DoubleConv(3, 32), DoubleConv(32, 64), DoubleConv(64, 128)
        self.up2, self.up1, self.head = DoubleConv(128 + 64, 64), DoubleConv(64 + 32, 32), nn.Conv2d(32, 3, 1)

    def forward(self, x: Tensor) -> Tensor:
        fine = self.down1(x)
        coarse = self.down2(F.max_pool2d(fine, 2))
        y = self.middle(F.max_pool2d(coarse, 2))
        y = self.up2(torch.cat([F.interpolate(y, scale_factor=2), coarse], 1))
        return self.head(self.up1(torch.cat([F.interpolate(y, scale_factor=2), fine], 1)))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first, self.second = ConvNorm(inputs, outputs, 3, stride), ConvNorm(outputs, outputs, 3)
        self.shortcut = ConvNorm(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()


class Encoder(Block):
    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.heads(x)
        x = x + self.proj(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.ln_2(x))))


class Vit(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches, self.norm, self.head = nn.Conv2d(3, 192, 16, 16), nn.LayerNorm(192), nn.Linear(192, 1000)
        self.token, self.positions = nn.Parameter(randn(1, 1, 192)), nn.Parameter(randn(197, 192))
        self.blocks = nn.Sequential(*(Encoder(192, 3) for _ in range(12)))

    def forward(self, x: Tensor) -> Tensor:
        patches = self.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(len(x), 1, 192), patches], 1) + self.positions
        return self.head(self.norm(self.blocks(x)[:, 0]))


def inference(model: nn.Module, x: Tensor) -> Case:
    return Case(model.eval(), {"x": x}, model)


def mobilenet() -> Case:
    return inference(MobileNetV2(), randn(1, 3, 224, 224))


def convnext() -> Case:
    return inference(ConvNext(), randn(1, 3, 224, 224))


def unet() -> Case:
    return inference(UNet(), randn(2, 3, 64, 64))


def vit() -> Case:
    return inference(Vit(), randn(1, 3, 224, 224))


def resnet_step() -> Case:
    widths = [(16, 16, 1), (16, 16, 1), (16, 32, 2), (32, 32, 1), (32, 64, 2), (64, 64, 1)]
    blocks = nn.Sequential(*(Residual(*block) for block in widths))
    m = nn.ModuleDict({"stem": ConvNorm(3, 16, 3), "blocks": blocks, "head": nn.Linear(64, 10)})

    def logits(x: Tensor) -> Tensor:
        return m["head"](blocks(m["stem"](x).relu()).mean((2, 3)))

    return classifier(m, logits, sgd(m, 0.01), randn(32, 3, 32, 32), randint(10, (32,)))


def rotated(x: Tensor, position: int) -> Tensor:
    angles = position * (torch.arange(32) * (-math.log(10000) / 32)).exp()
    angles = torch.cat([angles, angles])
    first, second = x.chunk(2, -1)
    return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()


class LlamaLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.RMSNorm(512, 1e-6), nn.RMSNorm(512, 1e-6)
        self.q, self.k, self.v, self.out = (nn.Linear(512, width, False) for width in (512, 128, 128, 512))
        self.gate, self.up = nn.Linear(512, 1376, False), nn.Linear(512, 1376, False)
        self.down = nn.Linear(1376, 512, False)

    def forward(self, x: Tensor, keys: Tensor, values: Tensor, past: int) -> Tensor:
        h = self.attention_norm(x)
        q, k, v = (project(h).unflatten(-1, (-1, 64)).transpose(1, 2) for project in (self.q, self.k, self.v))
        keys[:, :, past : past + 1], values[:, :, past : past + 1] = rotated(k, past), v
        seen = keys[:, :, : past + 1], values[:, :, : past + 1]
        x = x + self.out(F.scaled_dot_product_attention(rotated(q, past), *seen, enable_gqa=True).reshape(x.shape))
        h = self.mlp_norm(x)
        return x + self.down(F.silu(self.gate(h)) * self.up(h))


def batched_decode() -> Case:
    layers, past = nn.ModuleList(LlamaLayer() for _ in range(4)), 128
    ends = {"embed": nn.Embedding(8000, 512), "norm": nn.RMSNorm(512, 1e-6), "head": nn.Linear(512, 8000, False)}
    m = nn.ModuleDict({"layers": layers, **ends}).eval()

    def decode(tokens: Tensor, *cache: Tensor) -> Tensor:
        x = m["embed"](tokens)
        for at, layer in enumerate(layers):
            x = layer(x, cache[at], cache[4 + at], past)
        return m["head"](m["norm"](x[:, 0]))

    cache = {f"{name}.{i}": randn(16, 2, 256, 64) for name in ("keys", "values") for i in range(4)}
    return Case(decode, {"x": randint(8000, (16, 1)), **cache}, m, dims={"past": past})


def recommender_step() -> Case:
    tables = nn.ModuleList(nn.Embedding(100000, 32, sparse=True) for _ in range(8))
    bottom = nn.ModuleList([nn.Linear(13, 128), nn.Linear(128, 32)])
    top = nn.ModuleList([nn.Linear(32 + 81, 256), nn.Linear(256, 1)])
    m = nn.ModuleDict({"tables": tables, "bottom": bottom, "top": top})

    def loss(x: Tensor, ids: Tensor, y: Tensor) -> Tensor:
        dense = bottom[1](bottom[0](x).relu())
        features = torch.stack([dense, *(table(ids[:, at]) for at, table in enumerate(tables))], 1)
        pairs = (features @ features.transpose(1, 2)).flatten(1)
        return F.binary_cross_entropy_with_logits(top[1](top[0](torch.cat([dense, pairs], 1)).relu()).squeeze(1), y)

    inputs = {"x": randn(1024, 13), "ids": randint(100000, (1024, 8)), "y": torch.rand(1024).round()}
    # Sparse gradients are far faster here than dense ones, and the fused optimizer does not take them.
    return Case(loss, inputs, m, torch.optim.SGD(m.parameters(), lr=0.01))


def pinn_step() -> Case:
    hidden = nn.ModuleList(nn.Linear(50, 50) for _ in range(3))
    m = nn.ModuleDict({"first": nn.Linear(2, 50), "hidden": hidden, "last": nn.Linear(50, 1)})

    def network(x: Tensor) -> tuple[Tensor, Tensor]:
        h = m["first"](x).tanh()
        for layer in hidden:
            h = layer(h).tanh()
        u = m["last"](h)
        return u.sum(), u

    def along_position(x: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        slopes, u = torch.func.grad(network, has_aux=True)(x)
        return slopes[:, 0].sum(), (slopes, u)

    # `torch.func`, since `torch.compile` cannot differentiate twice through `autograd.grad`.
    def loss(x: Tensor) -> Tensor:
        curvature, (slopes, u) = torch.func.grad(along_position, has_aux=True)(x)
        return (slopes[:, 1] + u[:, 0] * slopes[:, 0] - 0.01 * curvature[:, 0]).square().mean()

    return Case(loss, {"x": randn(4096, 2)}, m, sgd(m, 0.01))


def nbody() -> Case:
    def simulate(x: Tensor) -> Tensor:
        position, velocity = x[:, :3], x[:, 3:]
        for _ in range(10):
            apart = position[None] - position[:, None]
            inverse = (apart.square().sum(-1, True) + 0.1).rsqrt()
            velocity = velocity + 1e-4 * (apart * (inverse * inverse * inverse)).sum(1)
            position = position + 0.01 * velocity
        return torch.cat([position, velocity], 1)

    return Case(simulate, {"x": randn(512, 6)})


def graph_step() -> Case:
    layers = nn.ModuleList([nn.Linear(128, 64), nn.Linear(64, 64)])
    m = nn.ModuleDict({"layers": layers, "head": nn.Linear(64, 16)})

    def loss(h: Tensor, sources: Tensor, targets: Tensor, y: Tensor) -> Tensor:
        for layer in layers:
            own = layer(h)
            h = own.index_add(0, targets, 0.1 * own.index_select(0, sources)).relu()
        return F.cross_entropy(m["head"](h), y)

    edges = {name: randint(10000, (100000,)) for name in ("sources", "targets")}
    return Case(loss, {"x": randn(10000, 128), **edges, "y": randint(16, (10000,))}, m, sgd(m, 0.01))
