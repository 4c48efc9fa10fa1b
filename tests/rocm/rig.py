"""Helpers for tests on the nodes of node.py."""

import json

from conftest import need
from pipes_rig import GPU_UNTIMED, verified
from rocm.node import emulated


def findings(done, *statuses):
    """(check, part) of each finding with one of those statuses, and the finding itself."""
    assert "stand-in ROCm" not in done.stderr, done.stderr
    return {
        (finding["check"], finding["part"]): finding
        for node in json.loads(done.stdout)["nodes"]
        for finding in node["findings"]
        if finding["status"] in statuses
    }


def bench(assay, node, *args, status=0):
    """Runs a benchmark whose kernels the stand-in emulates, and gives its records."""
    need(emulated(node.gpus[0]["arch"]), "clang 19 or 22 on x86-64, for the AMD kernels")
    done = assay("bench", *args, "--format", "jsonl", env=node.env())
    assert done.returncode == status, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def metrics(records, bench_name):
    return [r for r in records if r["type"] == "metric" and r["bench"] == bench_name]


def check_pipes(assay, node, pipes):
    """The host repeats each kernel's work, so a wrong lane or format shows as wrong data."""
    for gpu in node.gpus:
        gpu["units"] = 8
        gpu["pci_id"] = "1002:0001"
    records = bench(assay, node, "pipes", "--devices", 0, "--length", "1us", "--launches", 1)
    rates = {m["name"]: m for m in metrics(records, "pipes")}
    assert {
        name
        for name, m in rates.items()
        if m.get("params", {}).get("instruction") == "mfma" and "." not in name
    } == set(pipes.split())
    assert {"fp64", "fp32", "int32", "sfu", "shared"} <= rates.keys()
    assert verified(rates) == set(GPU_UNTIMED)
    return rates


def check_gemm(assay, node, types):
    args = ("gemm", "--devices", 0, "--shape", "16x16x128", "--data", "uniform")
    records = bench(assay, node, *args, "--types", types.replace(" ", ","))
    products = metrics(records, "gemm")
    assert {m["name"] for m in products} == {f"{name}.burst" for name in types.split()}
    return products
