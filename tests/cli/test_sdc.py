"""The search for silent corruption, on posed GPUs of four SMs and on the AMD stand-in."""

import json
import os
import shlex
import subprocess

import pytest
from conftest import ROOT
from faulty import rig
from pipes_rig import PATH_AT, REPORT_BYTES, UNIT_AT, flip_result
from rocm.node import mi300x_node
from rocm.rig import bench, metrics
from scripted.rig import wait_until
from standin.node import make_node

LIMITS = ROOT / "tests" / "faulty" / "limits.yaml"
TINY = {"seconds": "1ms", "length": "1us", "replays": 4, "seed": 77}
TILES_AT, TILE_BYTES = 8, 16  # in struct gemm_args; of struct gemm_tile


class Search:
    def __init__(self, build, folder, units, gpus=1, faults=(), node=None, out="out"):
        node = node or make_node(folder, gpus=gpus)
        step = {"bench": "sdc", "options": TINY | {"units": units}}
        (folder / "suite.yaml").write_text(json.dumps({"name": "tiny", "steps": [step]}))
        words = ("run", "suite.yaml", "--skip", "memtest,pipes", "--format", "json", "-o", out)
        self.done = rig.run(build, folder, *words, faults=faults, env=node.env())
        records = rig.records(folder / out / "results.jsonl")
        self.events = [r for r in records if r.get("kind") == "mismatch"]
        self.figures = {(r["part"], r["name"]): r["value"] for r in metrics(records, "sdc")}
        self.failed = {f["part"]: f for f in rig.findings(self.done, "FAIL")}
        assert self.done.returncode == (1 if self.failed else 0), self.done.stdout


def test_healthy_gpus_confirm_each_other_and_report_their_exposure(build, tmp_path):
    search = Search(build, tmp_path, "gemm.*,int32,shared", gpus=2)
    assert not search.failed
    for gpu in ("gpu0", "gpu1"):
        figures = {name: value for (part, name), value in search.figures.items() if part == gpu}
        units = {name for name, value in figures.items() if "verified." in name and value > 0}
        assert units == {f"verified.{u}" for u in ("gemm.fp64", "gemm.fp32", "int32", "shared")}
        assert figures["rotations"] >= 1 and figures["cross_checked"] > 0
        assert figures["temperature"] > 0


@pytest.mark.parametrize(
    ("calls", "replay", "returned", "words"),
    [
        ([{"from_": 3}], "lasting", 4, "it is lasting"),
        ([{"call": 3}, {"call": 5}], "intermittent", 1, "it comes and goes"),
        ([{"call": 3}], "not_repeated", 0, "it did not return"),
    ],
)
def test_a_wrong_sm_is_named_and_replayed(build, tmp_path, calls, replay, returned, words):
    faults = [flip_result("int32", 2, 1, part="gpu1", **when) for when in calls]
    search = Search(build, tmp_path, "int32", gpus=2, faults=faults)
    first, second = (event["detail"] for event in search.events)
    assert (first["unit"], first["sm"], first["seed"]) == ("int32", 2, 77)
    assert second == {"replay": replay, "replays": 4, "returned": returned, "elsewhere": 0}
    assert search.failed.keys() == {"gpu1"}
    message = search.failed["gpu1"]["message"]
    assert "int32 was wrong on SM 2" in message and words in message


def test_a_wrong_tile_and_a_wrong_store_name_their_sm(build, tmp_path):
    """The second of five products gives tile 3 to SM 1. Those that store come after five more."""
    in_sums = rig.fault("flip", "gemm/*", call=2, member=TILES_AT, offset=3 * TILE_BYTES)
    in_store = rig.fault("flip", "gemm/*", call=7, offset=3 * 128 * 4 * 4)
    for out, fault in (("sums", in_sums), ("store", in_store)):
        search = Search(build, tmp_path, "gemm.fp32", faults=[fault], out=out)
        first = search.events[0]
        assert (first["detail"]["unit"], first["detail"]["sm"]) == ("gemm.fp32", 1)
        assert ("stored tiles" in first["message"]) == (out == "store")


def wrong_operand(**keys):
    """All SMs read it, so only another GPU can tell."""
    return rig.fault("flip", "matrix/matrix_fill", part="gpu1", bit=20, **keys)


@pytest.mark.parametrize(
    ("gpus", "when", "failed", "words"),
    [
        (4, {}, {"gpu1"}, "3 devices agree against 1"),
        (2, {"call": 1}, {"gpu1"}, "did not repeat its own result"),
        (2, {}, {"gpu0", "gpu1"}, "there is no majority"),
    ],
)
def test_gpus_check_each_other(build, tmp_path, gpus, when, failed, words):
    search = Search(build, tmp_path, "gemm.fp32", gpus=gpus, faults=[wrong_operand(**when)])
    assert search.failed.keys() == failed
    assert words in search.failed["gpu1"]["message"]


def in_report(at, bit, **keys):
    """Of SM 2. The first launch learns the path, and each rotation has two more."""
    return rig.fault("flip", "pipes/pipes_int32", offset=2 * REPORT_BYTES + at, bit=bit, **keys)


def stall(**keys):
    return [in_report(PATH_AT, bit, **keys) for bit in range(3)]


def test_a_difference_between_the_two_fastest_gpus_is_decided_by_the_rest(build, tmp_path):
    """gpu0 and gpu1 miss an SM once, and so take a second rotation. Each fills four operands."""
    faults = [in_report(UNIT_AT, 0, part=gpu, call=3) for gpu in ("gpu0", "gpu1")]
    search = Search(
        build, tmp_path, "gemm.fp32,int32", gpus=4, faults=[*faults, wrong_operand(call=5)]
    )
    assert search.failed.keys() == {"gpu1"} and search.events[0]["detail"]["seed"] == 78
    assert "3 devices agree against 1" in search.failed["gpu1"]["message"]


@pytest.mark.parametrize(
    ("faults", "words"),
    [
        (stall(call=3), None),
        (stall(call=1) + stall(call=2) + stall(call=3), "the last of int32 on SM 2"),
        ([in_report(UNIT_AT, 0, from_=2)], "int32 no longer ran"),
    ],
)
def test_launches_that_keep_stalling_or_missing_an_sm_do_not_pass(build, tmp_path, faults, words):
    args = ("bench", "sdc", "--units=int32", "--seconds=1ms", "--length=1us", "--format=json")
    done = rig.run(build, tmp_path, *args, faults=faults, env=make_node(tmp_path, gpus=1).env())
    assert done.returncode == (3 if words else 0)
    assert not words or words in rig.findings(done, "INCOMPLETE")[0]["message"]


def test_unlike_models_are_not_compared(build, tmp_path):
    node = make_node(tmp_path, gpus=2)
    node.gpus[1]["name"] = "NVIDIA H100 NVL"
    search = Search(build, tmp_path, "gemm.fp32", node=node, faults=[wrong_operand()])
    assert not search.events and search.figures["gpu0", "cross_checked"] == 0


def test_a_failure_stands_until_its_command_passes(build, assay, tmp_path):
    node = make_node(tmp_path, gpus=1)
    faults = [flip_result("fp32", 0, 0)]
    found = Search(build, tmp_path, "fp32,int32", node=node, faults=faults).failed["gpu0"]
    Search(build, tmp_path, "int32", node=node, out="other")
    assert assay("judge", "out", "other").returncode == 1
    words = shlex.split(found["repeat"])[1:]
    assert rig.run(build, tmp_path, *words, "-o", "again", env=node.env()).returncode == 0
    assert assay("judge", "out", "other", "again").returncode == 0


@pytest.mark.heavy
def test_a_cold_search_does_not_clear_a_failure_that_came_after_the_burn(build, assay, tmp_path):
    node = make_node(tmp_path, gpus=1)
    burn = {"bench": "burn", "options": {"seconds": "10ms", "shape": "32x32x32", "memory": "64K"}}
    search = {"bench": "sdc", "options": TINY | {"units": "int32"}}
    (tmp_path / "hot.yaml").write_text(json.dumps({"name": "hot", "steps": [burn, search]}))
    words = ("run", "hot.yaml", "--limits", LIMITS, "--skip", "memtest", "--format", "json", "-o")
    faults = [flip_result("int32", 0, 0, call=1)]
    done = rig.run(build, tmp_path, *words, "hot", faults=faults, env=node.env())
    assert [found["repeat"] for found in rig.findings(done, "FAIL")] == ["assay run hot.yaml"]
    Search(build, tmp_path, "int32", node=node, out="cold")
    assert assay("judge", "hot", "cold").returncode == 1
    rig.run(build, tmp_path, *words, "again", env=node.env())
    assert assay("judge", "hot", "cold", "again").returncode == 0


def test_a_crash_keeps_the_exposure_and_does_not_hold_up_the_others(build, tmp_path):
    crash = rig.fault("crash", "pipes/*", part="gpu1", call=3)
    search = Search(build, tmp_path, "int32", gpus=2, faults=[crash])
    assert search.failed.keys() == {"gpu1"}
    assert search.figures["gpu1", "verified.int32"] > 0


def test_sigterm_keeps_what_was_found_and_the_exposure(build, tmp_path):
    """gpu0 hangs in its first replay, after its mismatch has been stored."""
    rules = [flip_result("int32", 1, 0, call=3), rig.fault("hang", "pipes/*", call=4)]
    env = make_node(tmp_path, gpus=1).env() | {"ASSAY_FAULTS": json.dumps(rules)}
    words = ["run", "sdc", "--set", "sdc.units=int32,sdc.length=1us", "-q", "-o", "out"]
    stored = tmp_path / "out" / "results.jsonl"
    env = os.environ | {name: str(value) for name, value in env.items()}
    command = [build / "tests" / "assay-faulty", *words]
    process = subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True)
    wait_until(lambda: stored.exists() and '"mismatch"' in stored.read_text())
    process.terminate()
    report, _ = process.communicate(timeout=60)
    assert process.returncode == 143 and "Verdict: FAIL" in report and "SM 1" in report
    names = [m["name"] for m in metrics(rig.records(stored), "sdc") if m["value"] > 0]
    assert names.count("verified.int32") == 1


@pytest.mark.parametrize("units", ["fp33", "fp32,gemm.fp4", ","])
def test_an_unknown_unit_is_refused(assay, units):
    done = assay("bench", "sdc", "--backend", "host", "--units", units)
    assert done.returncode == 2 and f"--units has '{units.split(',')[-1] or ','}'" in done.stderr


@pytest.mark.heavy
def test_an_amd_gpu_is_searched_with_its_pipes_and_its_library(assay, tmp_path):
    node = mi300x_node(tmp_path, gpus=1)
    node.gpus[0] |= {"units": 1, "pci_id": "1002:0001"}
    records = bench(assay, node, "sdc", "--seconds=1ms", "--length=1us", "--units=int32,*bf16")
    units = {m["name"] for m in metrics(records, "sdc") if "." in m["name"] and m["value"] > 0}
    assert units == {"verified.int32", "verified.bf16", "verified.vendor.bf16"}
    assert metrics(records, "sdc")[0]["params"]["kernels"] == "vendor"
