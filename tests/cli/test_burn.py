import json

import product_faults
import pytest
from faulty import rig

HOST = ["--backend", "host", "--devices", "0"]
SMALL = [*HOST, "--shape", "64x48x96", "--memory", "1M"]
# A fault ends the burn at once, so this much time is never spent.
UNTIL_A_FAULT = {"shape": "64x48x96", "memory": "1M", "seconds": 60}


def metrics(done):
    records = map(json.loads, done.stdout.splitlines())
    return {r["name"]: r for r in records if r["type"] == "metric"}


@pytest.mark.parametrize("options", [[], ["--type", "fp64"], ["--pulse", "20ms"]])
def test_a_good_device_passes_with_its_products_counted(assay, options):
    done = assay("bench", "burn", *SMALL, "--seconds", "0.1", *options, "--format", "jsonl")
    assert done.returncode == 0, done.stderr
    assert metrics(done)["verified"]["value"] >= 6


@pytest.mark.heavy
def test_one_bit_in_one_product_is_located_and_narrowed_down(build, tmp_path):
    fault = product_faults.flip(64, 4, call=product_faults.AFTER_THE_REFERENCES)
    event, records = product_faults.mismatch(
        build, tmp_path, "burn", HOST, UNTIL_A_FAULT, fault, skip=None
    )
    product_faults.assert_located(event)
    assert (event["detail"]["product"], event["detail"]["count"]) == (30, 1)
    assert [r["bench"] for r in records if r["type"] == "outcome"] == ["burn", "pipes", "memtest"]


@pytest.mark.parametrize("when", [{}, {"call": 1}, {"call": 2}], ids=["all", "first", "turned"])
def test_a_fault_in_the_references_is_located(build, tmp_path, when):
    fault = product_faults.flip(64, 4, **when)
    event, _ = product_faults.mismatch(build, tmp_path, "burn", HOST, UNTIL_A_FAULT, fault)
    product_faults.assert_located(event)


def test_a_seed_replays_the_inputs(build, tmp_path):
    def expected(name, seed):
        (tmp_path / name).mkdir()
        options, fault = {**UNTIL_A_FAULT, "seed": seed}, product_faults.flip(64, 4, call=1)
        detail = product_faults.mismatch(build, tmp_path / name, "burn", HOST, options, fault)[0][
            "detail"
        ]
        assert detail["seed"] == seed
        return detail["expected"]

    assert expected("a", 7) == expected("b", 7) != expected("c", 8)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (rig.fault("nan", "gemm", offset=400, width=4), "NaN"),
        (rig.fault("drop", "gemm"), "never written"),
        (rig.fault("drop", "gemm", call=30), "product 30 is wrong"),
        (rig.fault("drop", "matrix/matrix_compare"), "different products equal"),
        (rig.fault("flip", "copy", bytes=65536, offset=260, call=3), "to the host and back"),
        (rig.fault("flip", "stream/stream_write", offset=260, call=4), "in memory under load"),
    ],
)
def test_other_faults_fail(build, tmp_path, fault, words):
    event, _ = product_faults.mismatch(build, tmp_path, "burn", HOST, UNTIL_A_FAULT, fault)
    assert words in event["message"]


@pytest.mark.parametrize("option", ["--shape=60x64x64", "--shape=8x8x70000", "--pulse=1h"])
def test_options_that_cannot_work_are_refused(assay, option):
    done = assay("bench", "burn", option)
    assert done.returncode == 2
    assert option.split("=")[0] in done.stderr
