"""The workload of `assay bench model`: one rank of GPT, BERT or ResNet under torchrun.

Its one argument is JSON: {"gpu": bool, "cases": [...]}, with the fields of `Case`. It answers in
lines of "@assay {...}", each short enough for a pipe to keep whole. Assay gathers the fields by
local rank, joining lists, until a line holds "end". PyTorch for ROCm calls its GPUs "cuda" too.
"""

from __future__ import annotations

import gc
import hashlib
import json
import math
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

TYPES = {"fp32": torch.float32, "tf32": torch.float32, "fp16": torch.half, "bf16": torch.bfloat16}
# The largest error in an output, as a share of the largest output.
TOLERANCES = {"fp32": 1e-3, "tf32": 2e-2, "fp16": 2e-2, "bf16": 1e-1}
MASK_TOKEN, NO_TARGET = 1, -100
CLASSES, CLASSES_IN_USE = 1000, 16
STAGES = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}


class SetupError(Exception):
    """The installation cannot do what was asked; the hardware is not to blame."""


@dataclass
class Shape:
    """For ResNet: its depth, the channels of its stem, and as `sequence` an image's side."""

    layers: int
    width: int
    heads: int
    vocabulary: int
    sequence: int


@dataclass
class Case:
    model: str
    mode: str
    precision: str
    shape: Shape
    batch: int
    steps: int
    warm_up: int
    seed: int
    compile: bool


class Block(nn.Module):
    """GPT's block is causal and normalises before each part; BERT's is not, and does so after."""

    def __init__(self, shape: Shape, causal: bool) -> None:
        super().__init__()
        self.heads, self.causal = shape.heads, causal
        self.norm1 = nn.LayerNorm(shape.width)
        self.qkv = nn.Linear(shape.width, 3 * shape.width)
        self.projection = nn.Linear(shape.width, shape.width)
        self.norm2 = nn.LayerNorm(shape.width)
        self.expand = nn.Linear(shape.width, 4 * shape.width)
        self.contract = nn.Linear(4 * shape.width, shape.width)
        for layer in (self.qkv, self.projection, self.expand, self.contract):
            joins_stream = layer in (self.projection, self.contract)
            nn.init.normal_(layer.weight, std=0.02 / math.sqrt(2 * shape.layers) ** joins_stream)
            nn.init.zeros_(layer.bias)

    def attend(self, x: Tensor) -> Tensor:
        q, k, v = (
            t.unflatten(-1, (self.heads, -1)).transpose(1, 2) for t in self.qkv(x).chunk(3, -1)
        )
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        return self.projection(mixed.transpose(1, 2).flatten(2))

    def transform(self, x: Tensor) -> Tensor:
        return self.contract(F.gelu(self.expand(x), approximate="tanh"))

    def forward(self, x: Tensor) -> Tensor:
        if self.causal:
            x = x + self.attend(self.norm1(x))
            return x + self.transform(self.norm2(x))
        x = self.norm1(x + self.attend(x))
        return self.norm2(x + self.transform(x))


class GPT(nn.Module):
    """The twin of `assay bench train`, with its parameters in the same order."""

    causal, most_symbols = True, 1024

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.rate = 0.25 / shape.width
        self.tokens = nn.Embedding(shape.vocabulary, shape.width)
        self.positions = nn.Embedding(shape.sequence, shape.width)
        self.blocks = nn.Sequential(*(Block(shape, self.causal) for _ in range(shape.layers)))
        self.norm = nn.LayerNorm(shape.width)
        nn.init.normal_(self.tokens.weight, std=0.02)
        nn.init.normal_(self.positions.weight, std=0.02)

    def embed(self, tokens: Tensor) -> Tensor:
        return self.tokens(tokens) + self.positions.weight[: tokens.shape[1]]

    def forward(self, tokens: Tensor) -> Tensor:
        return F.linear(self.norm(self.blocks(self.embed(tokens))), self.tokens.weight)

    def batch(self, size: int, device: torch.device) -> tuple[Tensor, Tensor]:
        """Random walks round a ring of symbols, so that there is something to learn."""
        symbols = min(self.shape.vocabulary // 4, self.most_symbols)
        walk = torch.randint(1, 5, (size, self.shape.sequence + 1), device=device)
        walk[:, 0] = torch.randint(symbols, (size,), device=device)
        tokens = walk.cumsum(1) % symbols * (self.shape.vocabulary // symbols)
        return tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous()

    def forward_flops(self) -> float:
        """For one sample. Causal attention counts half."""
        s = self.shape
        attention = s.sequence if self.causal else 2 * s.sequence
        return 2.0 * s.sequence * s.width * (s.layers * (12 * s.width + attention) + s.vocabulary)


class BERT(GPT):
    """An encoder that fills in the 15% of its tokens that are masked."""

    # Few tokens are masked, so fewer symbols let the loss fall within ten steps.
    causal, most_symbols = False, 32

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.head = nn.Sequential(
            nn.Linear(shape.width, shape.width), nn.GELU(), nn.LayerNorm(shape.width)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        return F.linear(self.head(self.blocks(self.norm(self.embed(tokens)))), self.tokens.weight)

    def batch(self, size: int, device: torch.device) -> tuple[Tensor, Tensor]:
        tokens, _ = super().batch(size, device)
        masked = torch.rand(tokens.shape, device=device) < 0.15
        masked[:, 0] = True
        return tokens.masked_fill(masked, MASK_TOKEN), tokens.masked_fill(~masked, NO_TARGET)


def convolution(before: int, after: int, kernel: int, stride: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(before, after, kernel, stride, kernel // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return nn.Sequential(layer, nn.BatchNorm2d(after))


class Residual(nn.Module):
    def __init__(self, before: int, inner: int, after: int, stride: int) -> None:
        super().__init__()
        if inner == after:
            layers = [convolution(before, inner, 3, stride), convolution(inner, after, 3)]
        else:
            layers = [convolution(before, inner, 1), convolution(inner, inner, 3, stride)]
            layers.append(convolution(inner, after, 1))
        # A small last gain keeps an untrained deep network within the range of fp16.
        nn.init.constant_(layers[-1][1].weight, 0.2)
        self.layers = nn.ModuleList(layers)
        same = before == after and stride == 1
        self.shortcut = nn.Identity() if same else convolution(before, after, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = self.layers[0](x)
        for layer in self.layers[1:]:
            y = layer(F.relu(y, inplace=True))
        return F.relu(y + self.shortcut(x), inplace=True)


class ResNet(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.rate = 0.05 / shape.width
        before = shape.width
        layers = [convolution(3, before, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
        for stage, count in enumerate(STAGES[shape.layers]):
            inner = shape.width << stage
            after = inner * (4 if shape.layers >= 50 else 1)
            for index in range(count):
                layers.append(Residual(before, inner, after, 2 if stage and not index else 1))
                before = after
        layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(before, CLASSES)]
        self.layers = nn.Sequential(*layers).to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images)

    def batch(self, size: int, device: torch.device) -> tuple[Tensor, Tensor]:
        """Noise, tinted by its class."""
        labels = torch.randint(CLASSES_IN_USE, (size,), device=device)
        tint = torch.sin(labels[:, None] * torch.arange(1, 4, device=device))
        side = self.shape.sequence
        images = torch.randn(size, side, side, 3, device=device) + tint[:, None, None, :]
        return images.permute(0, 3, 1, 2), labels

    def forward_flops(self) -> float:
        counts: list[float] = []

        def count(layer: nn.Module, _inputs: Any, output: Tensor) -> None:
            counts.append(2.0 * output.numel() * layer.weight[0].numel())

        with torch.device("meta"):
            outline = ResNet(self.shape).eval()
        for layer in outline.modules():
            if isinstance(layer, (nn.Conv2d, nn.Linear)):
                layer.register_forward_hook(count)
        outline(torch.empty(1, 3, self.shape.sequence, self.shape.sequence, device="meta"))
        return sum(counts)


def loss_of(logits: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, -2), targets.flatten(), ignore_index=NO_TARGET)


class WithLoss(nn.Module):
    """Compiled together with the model, the loss needs no copy of the logits in fp32."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        return loss_of(self.model(inputs), targets)


def tell(**fields: Any) -> None:
    line = json.dumps({"rank": int(os.environ["LOCAL_RANK"]), **fields})
    os.write(sys.stdout.fileno(), f"\n@assay {line}\n".encode())


def tell_list(name: str, values: list[float]) -> None:
    for first in range(0, len(values), 100):
        tell(**{name: values[first : first + 100]})


def settled_time(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def steps_of(case: Case) -> Iterator[int]:
    total, told = case.warm_up + case.steps, 0.0
    for step in range(total):
        if step == case.warm_up:
            dist.barrier()
            tell(timing=True)
        if time.monotonic() - told > 1:
            told = time.monotonic()
            tell(progress=step / total)
        yield step
    tell(timing=False)


def over_ranks(values: list[float], operation: Any, device: torch.device) -> list[float]:
    gathered = torch.tensor(values, dtype=torch.float64, device=device)
    dist.all_reduce(gathered, operation)
    return list(gathered.tolist())


def tell_memory(device: torch.device) -> None:
    if device.type == "cuda":
        tell(memory=torch.cuda.max_memory_allocated(device))


def check_weights(model: nn.Module) -> None:
    """Every rank applied the same gradients, so one whose weights differ computed wrongly."""
    sums = [int(p.detach().view(torch.int32).sum(dtype=torch.int64)) for p in model.parameters()]
    digests = [""] * dist.get_world_size()
    dist.all_gather_object(digests, hashlib.sha256(repr(sums).encode()).hexdigest())
    agreeing = digests.count(digests[dist.get_rank()])
    if 2 * agreeing <= len(digests):
        tell(wrong=f"its weights are those of only {agreeing} of the {len(digests)} ranks")


def train(case: Case, model: nn.Module, device: torch.device) -> None:
    on_gpu, dtype = device.type == "cuda", TYPES[case.precision]
    whole: nn.Module = WithLoss(model)
    if dist.get_world_size() > 1:
        whole = nn.parallel.DistributedDataParallel(
            whole, broadcast_buffers=False, gradient_as_bucket_view=True
        )
    forward = torch.compile(whole) if case.compile else whole
    optimizer = torch.optim.AdamW(
        model.parameters(), betas=(0.9, 0.95), weight_decay=0.1, fused=on_gpu
    )
    scaling = {"init_scale": 1024.0, "enabled": dtype == torch.half}
    if hasattr(torch.amp, "GradScaler"):
        scaler = torch.amp.GradScaler(device.type, **scaling)
    else:
        scaler = torch.cuda.amp.GradScaler(**scaling)
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(2 if on_gpu else 0)]
    seconds, losses, forward_seconds = [], [], []
    for step in steps_of(case):
        inputs, targets = model.batch(case.batch, device)
        optimizer.param_groups[0]["lr"] = model.rate * min(1, (step + 1) / 10)
        start = settled_time(device)
        if on_gpu:
            marks[0].record()
        mixed = dtype != torch.float32
        with torch.autocast(device.type, dtype if mixed else torch.bfloat16, enabled=mixed):
            loss = forward(inputs, targets)
        host_seconds = time.perf_counter() - start
        if on_gpu:
            marks[1].record()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        seconds.append(settled_time(device) - start)
        forward_seconds.append(marks[0].elapsed_time(marks[1]) / 1e3 if on_gpu else host_seconds)
        losses.append(loss.item())
    tell_memory(device)
    tell_list("forward", forward_seconds[case.warm_up :])
    tell_list("seconds", over_ranks(seconds[case.warm_up :], dist.ReduceOp.MAX, device))
    shares = [loss / dist.get_world_size() for loss in losses]
    tell_list("losses", over_ranks(shares, dist.ReduceOp.SUM, device))
    check_weights(model)


def error_between(found: Tensor, expected: Tensor) -> float:
    """Infinite if any value is not finite."""
    error = float((found - expected).abs().max() / expected.abs().max())
    return error if math.isfinite(error) else math.inf


def infer(case: Case, model: nn.Module, device: torch.device) -> None:
    """Every step must repeat the first, and the last one's first sample must match the CPU's."""
    dtype, tolerance = TYPES[case.precision], TOLERANCES[case.precision]
    model.eval().to(dtype)
    inputs, _ = model.batch(case.batch, device)
    inputs = inputs.to(dtype) if inputs.is_floating_point() else inputs
    forward = torch.compile(model) if case.compile else model
    seconds, first, drift = [], None, 0.0
    for _ in steps_of(case):
        output = None
        start = settled_time(device)
        output = forward(inputs)
        seconds.append(settled_time(device) - start)
        if first is None:
            first = output
            tell_memory(device)
        elif not torch.equal(output, first):
            drift = max(drift, error_between(output, first))
    tell_list("seconds", seconds[case.warm_up :])

    exact = torch.float32 if device.type == "cuda" else torch.float64
    # In a causal model the first positions do not depend on the rest.
    sample = inputs[:1, :128] if case.model == "gpt" else inputs[:1]
    sample = sample.to("cpu", exact if sample.is_floating_point() else sample.dtype)
    threads = torch.get_num_threads()
    torch.set_num_threads(
        max(len(os.sched_getaffinity(0)) // int(os.environ["LOCAL_WORLD_SIZE"]), 1)
    )
    expected = model.to("cpu", exact)(sample)
    torch.set_num_threads(threads)
    assert output is not None
    error = error_between(output[:1, : expected.shape[1]].to("cpu", exact), expected)
    tell(error=error / tolerance)
    if error > tolerance:
        tell(wrong=f"its output is {error:.2%} from the CPU's, where {tolerance:.1%} is allowed")
    elif drift > tolerance:
        tell(wrong=f"its output for one batch changed by {drift:.2%} between steps")


def run_case(case: Case, device: torch.device) -> None:
    torch.backends.cuda.matmul.allow_tf32 = case.precision == "tf32"
    torch.backends.cudnn.allow_tf32 = case.precision == "tf32"
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
    torch.manual_seed(case.seed)
    kinds: dict[str, type[nn.Module]] = {"gpt": GPT, "bert": BERT, "resnet": ResNet}
    with device:
        model = kinds[case.model](case.shape)
    torch.manual_seed(case.seed + 1 + dist.get_rank())
    tell(library=f"PyTorch {torch.__version__}", ranks=dist.get_world_size())
    tell(flops=model.forward_flops(), backend=dist.get_backend())
    with torch.set_grad_enabled(case.mode == "train"):
        (train if case.mode == "train" else infer)(case, model, device)
    over_ranks([0], dist.ReduceOp.SUM, device)  # Every rank has said all that it has to say.
    if os.environ["LOCAL_RANK"] == "0":
        tell(end=True)
    over_ranks([0], dist.ReduceOp.SUM, device)


def main() -> None:
    request = json.loads(sys.argv[1])
    device = torch.device("cpu")
    if request["gpu"]:
        wanted, seen = int(os.environ["LOCAL_WORLD_SIZE"]), torch.cuda.device_count()
        if seen < wanted or not torch.cuda.is_available():
            raise SetupError(f"PyTorch {torch.__version__} cannot use the {wanted} chosen GPU(s)")
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    dist.init_process_group("nccl" if request["gpu"] else "gloo")
    for fields in request["cases"]:
        run_case(Case(**{**fields, "shape": Shape(**fields["shape"])}), device)
        gc.collect()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
