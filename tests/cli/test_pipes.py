import math

import pytest
from faulty import rig
from pipes_rig import (
    CYCLES_AT,
    HOST_UNTIMED,
    PATH_AT,
    REPORT_BYTES,
    UNIT_AT,
    VECTOR_PIPES,
    Run,
    flip_result,
    verified,
)
from standin.node import make_node

SHORT = ("--length", "0.05ms", "--launches", 1)


@pytest.fixture
def on_host(build, tmp_path):
    fixed = ("pipes", "--backend", "host", "--devices", 0, *SHORT)
    return lambda *args, **keys: Run(build, tmp_path, *fixed, *args, **keys)


@pytest.fixture
def on_posed_gpus(build, tmp_path):
    """Stand-in H100s of four SMs each, which do the host's arithmetic."""

    def run(*args, gpus=1, **keys):
        return Run(build, tmp_path, "pipes", *args, env=make_node(tmp_path, gpus).env(), **keys)

    return run


def test_host_runs_each_vector_pipe(on_host):
    run = on_host()
    assert run.status == 0, run.done.stdout
    assert list(run.metrics) == VECTOR_PIPES + [f"verified.{name}" for name in HOST_UNTIMED]
    assert all(metric["value"] > 0 for metric in run.metrics.values())
    assert all(run.metrics[name]["unjudged"] for name in VECTOR_PIPES)


def test_every_launch_counts_as_verified(on_posed_gpus):
    """Four SMs of four words, seven operations each: two rounds, an eighth of a launch, and one."""
    metric = on_posed_gpus("--pipes", "fp32_extremes", *SHORT).metrics["verified.fp32_extremes"]
    rounds = 2 + math.ceil(metric["params"]["rounds"] / 8) + metric["params"]["rounds"]
    assert (metric["value"], metric["unit"]) == (pytest.approx(4 * 4 * 7 * rounds / 1e9), "Gop")


def test_the_seed_alone_decides_the_digest(on_host):
    digests = [on_host("--pipes", "fp32", "--seed", s).metrics["fp32"]["digest"] for s in (1, 1, 2)]
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize("call", [1, 2, 3], ids=["exact", "warm-up", "timed"])
def test_one_flipped_bit_fails_and_the_other_pipes_still_run(on_host, call):
    run = on_host(faults=[flip_result("fp32", block=0, thread=2, call=call)])
    assert run.status == 1
    (detail,) = [mismatch["detail"] for mismatch in run.mismatches]
    assert (detail["pipe"], detail["sm"], detail["thread"], detail["count"]) == ("fp32", 0, 2, 1)
    assert int(detail["expected"], 16) ^ int(detail["found"], 16) == 1 << 5
    assert run.metrics.keys() & set(VECTOR_PIPES) == set(VECTOR_PIPES) - {"fp32"}
    assert verified(run.metrics) == set(HOST_UNTIMED)


@pytest.mark.parametrize("pipe", [*VECTOR_PIPES, "convert", "atomic"])
def test_the_finding_names_gpu_and_sm(on_posed_gpus, pipe):
    faults = [flip_result(pipe, block=2, thread=1, part="gpu1")]
    run = on_posed_gpus("--pipes", pipe, *SHORT, gpus=2, faults=faults)
    (finding,) = run.findings("FAIL")
    assert finding["part"] == "gpu1"
    assert f"the {pipe} result of SM 2 differs" in finding["message"]


def test_a_fault_in_every_sm_is_caught_by_the_exact_result(on_posed_gpus):
    faults = [flip_result("int32", block, thread=0) for block in range(4)]
    run = on_posed_gpus("--pipes", "int32", *SHORT, faults=faults)
    (mismatch,) = run.mismatches
    assert "all 4 SMs differ from the host's exact result" in mismatch["message"]
    assert "sm" not in mismatch["detail"]


def test_work_left_undone_fails(on_host):
    run = on_host("--pipes", "fp64", faults=[rig.fault("drop", "pipes/*", call=3)])
    assert run.status == 1
    assert "left no fp64 result" in run.mismatches[0]["message"]


def test_an_sm_that_never_ran_is_no_pass(on_posed_gpus):
    block_3_on_sm_2 = rig.fault("flip", "pipes/*", offset=3 * REPORT_BYTES + UNIT_AT)
    run = on_posed_gpus("--pipes", "fp32", *SHORT, faults=[block_3_on_sm_2])
    assert run.status == 3
    assert "ran on only 3 of 4 SMs" in run.findings("INCOMPLETE")[0]["message"]


@pytest.mark.parametrize("when, status", [({"call": 1}, 0), ({}, 3)], ids=["once", "always"])
def test_a_wait_that_was_given_up_blames_no_hardware(on_posed_gpus, when, status):
    """Flips turn SM 2's path from PIPES_PLAIN, 1, into PIPES_STALLED, 6, and spoil its words."""
    faults = [
        rig.fault("flip", "pipes*/*", offset=2 * REPORT_BYTES + at, bit=bit, **when)
        for at, bit in [(PATH_AT, 0), (PATH_AT, 1), (PATH_AT, 2), (0, 0)]
    ]
    run = on_posed_gpus("--pipes", "atomic", *SHORT, faults=faults)
    assert (run.status, run.mismatches) == (status, [])
    assert ("gave up a wait on SM 2" in str(run.outcomes)) == (status == 3)


def test_a_slow_sm_is_named(on_posed_gpus):
    """The host counts no cycles, so each flip here writes one bit of a block's count."""
    counts = [(0, 20), (1, 20), (2, 20), (3, 20), (1, 17)]
    faults = [
        rig.fault("flip", "pipes/*", offset=block * REPORT_BYTES + CYCLES_AT, bit=bit)
        for block, bit in counts
    ]
    run = on_posed_gpus("--pipes", "fp32", "--length", "1ms", "--launches", 1, faults=faults)
    rates = run.metrics["fp32.per_clock"]["stats"]["per_unit"]
    assert rates[0] == rates[2] == rates[3] > rates[1] == run.metrics["fp32.per_clock"]["value"]
    assert run.metrics["slowest_sm"]["value"] == pytest.approx(100 * 8 / 9, abs=0.01)
    (finding,) = run.findings("FAIL")
    assert finding["check"] == "pipes/slowest_sm" and "SM 1, in fp32" in finding["message"]


def test_asking_only_for_pipes_that_the_device_lacks_is_incomplete(on_host):
    run = on_host("--pipes", "bf16,fp8")
    assert run.status == 3
    assert "none of the chosen pipes" in run.outcomes[0]["reason"]
