"""Assay's own products, by their host twin, and what a node without the vendor's library does."""

import json

import product_faults
import pytest
from faulty import rig
from standin.node import make_node
from stored_run import StoredRun

HOST = ["--backend", "host", "--devices", "0"]
PARTIAL_TILES = "264x136x12"
BURN = {"shape": PARTIAL_TILES, "memory": "1M", "seconds": 60, "library": "own"}
NO_BLAS = {"STANDIN_NO_BLAS": "1"}


def records(done, kind):
    return [r for r in map(json.loads, done.stdout.splitlines()) if r["type"] == kind]


def methods(done):
    found = records(done, "metric")
    return {
        m["name"]: m["params"] for m in found if m["bench"] in ("gemm", "burn") and "params" in m
    }


def test_the_kernels_and_their_layout_are_recorded(assay):
    words = ["--shape", PARTIAL_TILES, "--mode=sustained", "--seconds=1ms", "--format=jsonl"]
    own = methods(assay("bench", "gemm", *HOST, *words, "--library=own"))
    assert {name: (p["library"], p["kernels"], p["layout"]) for name, p in own.items()} == {
        "fp64.sustained": ("own", "portable", "TN"),
        "fp32.sustained": ("own", "portable", "NT"),
    }
    usual = methods(assay("bench", "gemm", *HOST, *words))["fp32.sustained"]
    assert usual["library"].startswith("OpenBLAS") and "kernels" not in usual


def test_a_shape_that_they_cannot_do_is_incomplete(assay):
    done = assay("bench", "gemm", *HOST, "--shape=9x9x9", "--library=own")
    assert done.returncode == 3 and "multiples of 16 bytes" in done.stdout


@pytest.mark.parametrize("call", [1, 4, 6, 11, 40])
def test_the_first_wrong_hash_names_its_tile_and_unit(build, tmp_path, call):
    fault = rig.fault("flip", "gemm/*", member=8, offset=3 * 16, call=call)
    event, _ = product_faults.mismatch(build, tmp_path, "burn", HOST, BURN, fault)
    detail = event["detail"]
    assert [detail[key] for key in ("product", "row", "column", "count")] == [call, 256, 128, 1]
    assert f"computed by SM {detail['sm']};" in event["message"]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (rig.fault("drop", "gemm/*"), "never written"),
        (rig.fault("drop", "gemm/*", call=40), "product 40 is wrong"),
        (
            rig.fault("flip", "gemm/*", offset=4 * 300, call=1),
            "product 1 is wrong at row 36, column 1",
        ),
        (
            rig.fault("flip", "gemm/*", offset=4 * 300, call=6),
            "product 6 is wrong at row 36, column 1",
        ),
    ],
)
def test_a_product_that_is_missing_or_wrongly_stored_fails(build, tmp_path, fault, words):
    event, _ = product_faults.mismatch(build, tmp_path, "burn", HOST, BURN, fault)
    assert words in event["message"]


def test_without_the_library_they_take_its_place_and_training_is_not_planned(build, tmp_path):
    steps = [
        {"bench": "gemm", "options": {"shape": PARTIAL_TILES, "types": "fp32"}},
        {"bench": "burn", "options": {"shape": PARTIAL_TILES, "memory": "1M", "seconds": 0.05}},
        {"bench": "train", "optional": True},
    ]
    (tmp_path / "suite.yaml").write_text(json.dumps({"steps": steps}))
    env = make_node(tmp_path, 1).env() | NO_BLAS
    done = rig.run(build, tmp_path, "run", "suite.yaml", "--format=jsonl", env=env)
    assert {o["status"] for o in records(done, "outcome")} == {"ok"}
    assert {methods(done)[name]["library"] for name in ("fp32.burst", "fp32")} == {"own"}
    (header,) = records(done, "run")
    assert header["not_planned"] == [{"bench": "train", "reason": "cuBLASLt is not installed"}]


def test_the_full_suite_can_do_without_nothing(assay):
    suites = json.loads(assay("list", "--format=json").stdout)["suites"]
    optional = [(s["name"], t["bench"]) for s in suites for t in s["steps"] if "optional" in t]
    assert sorted(optional) == [
        ("quick", "gemm"),
        ("sdc", "train"),
        ("standard", "gemm"),
        ("standard", "train"),
    ]


@pytest.mark.parametrize(
    ("kernels", "tflops", "verdict"),
    [
        ("bulk", 830, "PASS"),
        ("bulk", 390, "FAIL"),
        (None, 700, "FAIL"),
        ("portable", 390, "WARN"),
        ("portable", 25, "FAIL"),
    ],
)
def test_the_portable_kernels_are_not_held_to_the_chips_speed(
    assay, tmp_path, kernels, tflops, verdict
):
    run = StoredRun(gpus=1)
    run.parts[0] |= {"pci_id": "10de:2330", "units": 132}
    run.metrics, run.others = [], []
    params = {"shape": "2816x6144x16384", "data": "normal"} | (
        {"kernels": kernels} if kernels else {}
    )
    run.add("gemm", "bf16.burst", "gpu0", tflops, "TFLOPS", peak=1070, params=params)
    done = assay("judge", run.write(tmp_path / "r.jsonl"), "--limits=default", "--format=json")
    found = [f["status"] for f in rig.findings(done) if "gemm" in f["check"] + f["message"]]
    assert [*found, "PASS"][0] == verdict
