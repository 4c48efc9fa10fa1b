#!/usr/bin/env python3
"""`assay gemm` twice over a list of shapes, beside PyTorch timed the same way. It needs a GPU.

gemm_providers.py ASSAY [LIST [options of assay gemm]]
"""

# mypy: disable-error-code="import-not-found, untyped-decorator"

import importlib
import json
import math
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from typing import Any

import triton
import triton.language as tl

Json = dict[str, Any]
PROVIDERS = ["cublaslt", "cublaslt-tuned", "cutlass", "triton"]
PLACES, SAMPLES = 8, 40
HOLD_CYCLES = 1_500_000  # long enough for Python to queue one sample behind it


def say(text: str) -> None:
    print(text, flush=True)


def label(shape: Json) -> str:
    return "{batch}x{m}x{n}x{k} {layout}".format(**shape) + ("" if shape["bias"] == "NONE" else "+")


def figures(shape: Json) -> dict[str, Json]:
    return {row["provider"]: row for row in shape.get("rows", []) if row["status"] == "ok"}


def sweep(command: list[str]) -> list[Json]:
    with tempfile.TemporaryDirectory() as folder:
        start = time.monotonic()
        words = [*command, "--devices", "0", "--format", "json", "-q", "-o", folder]
        result = json.loads(subprocess.run(words, stdout=subprocess.PIPE, check=False).stdout)
    say(f"{result['verdict']} in {time.monotonic() - start:.1f} s: {result['summary']}")
    shapes: list[Json] = result["shapes"]
    rows = [row for shape in shapes for row in shape.get("rows", []) if "reason" in row]
    for provider, reason in dict.fromkeys((row["provider"], row["reason"]) for row in rows):
        say(f"  {provider}: {reason}")
    return shapes


@triton.jit
def evict(zeros: tl.tensor) -> None:
    """Reads zeros as Assay does, 16 bytes a thread. The store never happens, but keeps the load."""
    places = zeros + tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(places, 0.0, mask=tl.load(places) != 0)


def midmean(values: list[float]) -> tuple[float, float]:
    """The mean of the middle half, and its standard error as a share of it."""
    cut = len(values) // 4
    kept = sorted(values)[cut:-cut]
    deviation = statistics.stdev(kept + cut * [kept[0], kept[-1]])
    mean = statistics.mean(kept)
    return mean, deviation * math.sqrt(len(values)) / len(kept) / mean


def time_torch(shape: Json, kept: list[Any]) -> list[float]:
    """Microseconds, with a held queue, a cold cache and a rest. The matrices are added to `kept`,
    so that the next call's lie elsewhere."""
    import torch

    dtype = {"bf16": torch.bfloat16, "fp16": torch.float16}[shape["dtype"]]
    batch = [shape["batch"]] if shape["batch"] > 1 else []
    m, n, k = shape["m"], shape["n"], shape["k"]

    def matrix(rows: int, columns: int, order: str) -> Any:
        sides = (rows, columns) if order == "R" else (columns, rows)
        made = torch.randn(*batch, *sides, dtype=dtype, device="cuda")
        return made if order == "R" else made.mT

    a, b, d = matrix(m, k, shape["layout"][0]), matrix(k, n, shape["layout"][1]), matrix(m, n, "R")
    bias = torch.randn(*([m, n] if "MATRIX" in shape["bias"] else [n]), dtype=dtype, device="cuda")
    zeros = torch.zeros(torch.cuda.get_device_properties(0).L2_cache_size, device="cuda")
    kept += [a, b, d]
    whole = len(zeros) // 1024
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    times = []
    for _ in range(3 + SAMPLES):
        torch.cuda._sleep(HOLD_CYCLES)
        d.fill_(math.nan)
        lead_in = [random.randint(1, whole // 4) for _ in range(random.randint(1, 4))]
        for blocks in [*lead_in, whole]:
            evict[(blocks,)](zeros, num_warps=8)
        start.record()
        if shape["bias"] == "NONE":
            torch.matmul(a, b, out=d)
        else:
            (torch.baddbmm if batch else torch.addmm)(bias, a, b, out=d)
        end.record()
        end.synchronize()
        times.append(1000 * start.elapsed_time(end))
        time.sleep(times[-1] / 1e6)
    return times[3:]


def show_times(shapes: list[Json]) -> None:
    say(f"{'us':26} {'first':>7} {'tuned':>7} {'cutlass':>7} {'triton':>7}")
    for shape in shapes:
        rows = figures(shape)
        times = " ".join(
            f"{rows.get(name, {}).get('time_us', math.nan):7.1f}" for name in PROVIDERS
        )
        kernels = " | ".join(rows[name]["kernel"] for name in PROVIDERS[2:] if name in rows)
        say(f"{label(shape):26} {times}  {kernels}")
    for shape in shapes:
        rows = figures(shape)
        if label(shape) == "1x4096x4096x4096 RC" and "cublaslt-tuned" in rows:
            for name in [name for name in PROVIDERS[2:] if name in rows]:
                share = rows["cublaslt-tuned"]["time_us"] / rows[name]["time_us"]
                say(f"4096 cubed: {name} is {share:.3f} x tuned cuBLASLt (at least 0.8, aim 0.95)")


def show_torch(shapes: list[Json]) -> None:
    gains, slower = [], 0
    for shape in [shape for shape in shapes if "cublaslt-tuned" in figures(shape)]:
        rows = figures(shape)
        kept: list[Any] = []
        theirs, noise = midmean([one for _ in range(PLACES) for one in time_torch(shape, kept)])
        tuned = rows["cublaslt-tuned"]
        ratio = tuned["time_us"] / theirs
        missed = ratio > 1.02 + 2 * math.hypot(noise, tuned["noise"])
        slower += missed
        gains.append(theirs / min(row["time_us"] for row in rows.values()))
        say(
            f"{label(shape):26} torch {theirs:7.1f} us, tuned takes {ratio:.3f} x"
            + " SLOWER" * missed
        )
    say(f"tuned cuBLASLt is over 2% slower than torch on {slower} of {len(gains)} shapes")
    say(f"the best provider is {statistics.geometric_mean(gains):.3f} x torch (aim 1.05)")


def show_agreement(first: list[Json], second: list[Json]) -> None:
    gaps = sorted(
        (abs(figures(two)[name]["time_us"] / row["time_us"] - 1), f"{name} on {label(one)}")
        for one, two in zip(first, second, strict=True)
        for name, row in figures(one).items()
        if row["time_us"] > 20 and name in figures(two)
    )
    apart = sum(gap > 0.03 for gap, _ in gaps)
    say(f"two runs: {apart} of {len(gaps)} kernels above 20 us differ by over 3%")
    say(f"median {gaps[len(gaps) // 2][0]:.2%}; " + "; ".join(f"{g:.1%} {n}" for g, n in gaps[-4:]))


def main() -> None:
    command = [sys.argv[1], "gemm", *(sys.argv[2:] or ["transformer"])]
    signal.signal(signal.SIGINT, lambda *_: None)  # an interrupted sweep still gives what it has
    loading = threading.Thread(target=importlib.import_module, args=["torch"])
    loading.start()
    first = sweep(command)
    show_times(first)
    loading.join()
    show_torch(first)
    show_agreement(first, sweep([*command, "--force"]))  # this process now has a context


if __name__ == "__main__":
    main()
