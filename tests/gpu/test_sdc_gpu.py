"""The search for silent corruption on a real GPU: its load, and faults in one SM."""

import pytest
from faulty import rig

TYPES = ["fp64", "fp32", "tf32", "fp16", "bf16", "int8"]


def search(build, folder, settings, faults=()):
    words = ["run", "sdc", "--devices=0", "--only=sdc", "--skip=pipes,memtest", "--set", settings]
    done = rig.run(build, folder, *words, "-o", "out", faults=faults)
    records = [r for r in rig.records(folder / "out" / "results.jsonl") if r.get("bench") == "sdc"]
    figures = {r["name"]: r for r in records if r["type"] == "metric"}
    return done, figures, [r["detail"] for r in records if r.get("kind") == "mismatch"]


def test_a_healthy_gpu_is_loaded_in_every_unit(build, tmp_path):
    done, figures, _ = search(build, tmp_path, "sdc.seconds=6")
    assert done.returncode == 0, done.stdout
    assert {f"verified.gemm.{kind}" for kind in TYPES} <= figures.keys()
    assert all(m["value"] > 0 for name, m in figures.items() if name.startswith("verified"))
    assert figures["power_steps"]["value"] >= 2
    if figures["power"]["params"]["kernels"] == "bulk":
        assert figures["power"]["value"] >= 0.9 * figures["power"]["nominal"]


def test_the_librarys_products_sum_exactly(build, tmp_path):
    done, figures, _ = search(build, tmp_path, "sdc.seconds=1ms,sdc.units=vendor.*")
    assert done.returncode == 0, done.stdout
    assert all(figures[f"verified.vendor.{kind}"]["value"] > 0 for kind in TYPES)


@pytest.mark.parametrize(("when", "replay"), [({"call": 20}, "not_repeated"), ({}, "lasting")])
def test_a_wrong_bit_in_one_sm_is_named_and_replayed(build, tmp_path, when, replay):
    fault = rig.fault("flip", "gemm/*", sm=37, **when)
    done, _, (found, replayed) = search(
        build, tmp_path, "sdc.seconds=1,sdc.units=gemm.bf16", [fault]
    )
    assert (done.returncode, found["unit"], found["sm"]) == (1, "gemm.bf16", 37)
    assert (replayed["replay"], replayed["elsewhere"]) == (replay, 0)
