"""`pipes` on a real GPU."""

import pytest
from conftest import run_program
from pipes_rig import GPU_UNTIMED, HOPPER_UNTIMED, VECTOR_PIPES, Run, flip_result, verified

TENSOR_PIPES = ["fp64_tensor", "tf32", "fp16", "bf16", "int8"]


@pytest.fixture
def pipes(build, tmp_path):
    return lambda *args, **keys: Run(build, tmp_path, "pipes", "--devices", 0, *args, **keys)


def test_every_sm_is_right_and_near_its_limit(pipes):
    run = pipes()
    assert run.status == 0, run.findings(None)
    for name in VECTOR_PIPES + TENSOR_PIPES:
        assert (
            len(run.metrics[f"{name}.per_clock"]["stats"]["per_unit"])
            == run.metrics["sms"]["value"]
        )
    assert verified(run.metrics) >= {*GPU_UNTIMED, "matrix"}
    if run.metrics["bf16"]["params"]["instruction"] == "wgmma":
        assert verified(run.metrics) == set(HOPPER_UNTIMED)
        least = {"bf16": 0.995, "fp16": 0.95, "tf32": 0.95, "fp8": 0.95, "int8": 0.95, "fp32": 0.98}
        for name, share in least.items():
            metric = run.metrics[f"{name}.per_clock"]
            assert share <= metric["value"] / metric["peak"] <= 1, name


def test_mma_sync_matches_the_host_too(pipes):
    run = pipes("--instruction", "mma.sync", "--pipes", ",".join([*TENSOR_PIPES, "fp8"]))
    assert run.status == 0, run.findings(None)
    for name in TENSOR_PIPES:
        assert run.metrics[name]["params"]["instruction"].startswith("mma.sync")


@pytest.mark.parametrize(
    "pipe, call, witness",
    [
        ("bf16", 1, "exact result"),
        ("bf16", 3, "most SMs"),
        ("sfu", 1, "most SMs"),
        ("half", 1, "exact result"),
        ("warp", 3, "most SMs"),
    ],
)
def test_one_flipped_bit_names_one_sm(pipes, pipe, call, witness):
    run = pipes("--pipes", pipe, faults=[flip_result(pipe, block=37, thread=200, call=call)])
    assert run.status == 1
    (mismatch,) = run.mismatches
    detail = mismatch["detail"]
    assert (detail["sms"], detail["thread"], detail["count"]) == ([detail["sm"]], 200, 1)
    assert witness in mismatch["message"]


def test_what_crossed_a_cluster_wrongly_names_both_sms(pipes):
    run = pipes("--pipes", "cluster", faults=[flip_result("cluster", block=37, thread=300)])
    if "none of the chosen pipes" in str(run.outcomes):
        pytest.skip("this GPU has no clusters")
    (mismatch,) = run.mismatches
    sm, partner = mismatch["detail"]["sm"], mismatch["detail"]["partner"]
    assert sm != partner and f"what SM {sm} received from SM {partner}" in mismatch["message"]


def test_the_host_agrees_over_many_rounds(build, tmp_path):
    done = run_program(build / "bench/pipes_kernels", [512], tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(" right on ") > len(GPU_UNTIMED)


@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
def test_the_kernels_are_clean(build, tmp_path, tool):
    checker = [f"--tool={tool}", "--target-processes=all", "--kernel-name=regex=^pipes_"]
    bench = [build / "assay", "bench", "pipes", "--devices=0", "--length=1us", "--launches=1"]
    done = run_program("compute-sanitizer", [*checker, *bench, "--timeout=5m"], tmp_path)
    assert "SUMMARY: 0 " in done.stdout and done.returncode == 0, done.stdout
