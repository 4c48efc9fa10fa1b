"""`train --lockstep` with real arithmetic, on posed GPUs with a scripted clock."""

import json
import os
import shutil
import signal
import subprocess

import pytest
from cluster_runs import BRIEF, findings, host_lists, measured, write_program, write_suite
from conftest import ROOT, need
from faulty import rig
from scripted.rig import await_process, is_stuck
from standin.node import make_node
from train_rig import Run, flip

LEAST = ("--layers", 1, "--vocabulary", 64, "--batch", 1, "--steps", 10, "--lockstep")
PRODUCTS = 15  # of a pass. The first check is one pass, and each step another


def product(step, number, **keys):
    return flip("gemm", call=PRODUCTS * step + number, bit=0, **keys)


@pytest.fixture
def train(build, tmp_path):
    def run(*args, gpus=3, faults=(), other_model=()):
        node = make_node(tmp_path, gpus)
        for index in other_model:
            node.gpus[index]["name"] += " of another kind"
        args = (*LEAST, "--expect-gpus", gpus, *args)
        return Run(build, tmp_path, *args, faults=faults, env=node.env())

    return run


def places(run):
    keys = ("step", "operation", "layer", "located")
    return [(m["part"], *map(m["detail"].get, keys)) for m in run.mismatches]


@pytest.mark.parametrize(
    "gpus, steps, compared, timed, words",
    [(3, 51, 54, 51, "29 operations gave the same bits on all ranks"), (1, 21, 11, 22, "replay")],
)
def test_healthy_ranks_agree_in_every_step(train, gpus, steps, compared, timed, words):
    run = train("--steps", steps, gpus=gpus)
    assert run.status == 0, run.findings
    same = run.metrics["same_steps", "host"]
    assert same["value"] == compared and words in same["note"]
    assert same["params"].items() >= {"lockstep": True, "steps": timed}.items()
    assert run.metrics["tokens_per_s", "host"]["stats"]["samples"] == timed
    assert run.value("jitter") == pytest.approx(0, abs=1e-6)
    assert len(run.metrics["loss", "host"]["stats"]["curve"]) == compared


@pytest.mark.parametrize(
    "fault, step, operation, layer",
    [
        (product(7, 14), 7, "qkv.weight", 1),
        (product(2, 6), 2, "head.weight", None),
        (flip("train/train_gelu"), 1, "in.forward", 1),
        (flip("train/train_adam", call=1 + 13, bit=0), 13, "adam", None),
        (flip("train/train_adam", call=1 + 5, member=16, bit=22), 6, "adam", None),  # a moment
    ],
)
def test_the_majority_names_rank_step_and_operation(train, fault, step, operation, layer):
    run = train(faults=[{**fault, "part": "gpu1"}])
    assert run.status == 1 and places(run) == [("gpu1", step, operation, layer, True)]
    (failure,) = run.failures
    assert "rank 1 (gpu1 at " in failure["message"] and "--lockstep" in failure["repeat"]
    assert f"in step {step}, at {operation}" in failure["message"] and not run.metrics


@pytest.mark.parametrize("step", [5, 10 + 5])
def test_a_lone_gpu_is_caught_in_a_step_or_in_its_replay(train, step):
    run = train(gpus=1, faults=[product(step, 10)])
    assert run.status == 1 and places(run) == [("gpu0", 5, "in.weight", 1, True)]


@pytest.mark.parametrize("part", ["gpu0", "gpu1"])
def test_a_replay_decides_between_two(train, part):
    run = train(gpus=2, faults=[product(6, 8, part=part)])
    assert run.status == 1 and places(run) == [(part, 6, "out.weight", 1, True)]
    assert "split evenly in step 6" in run.mismatches[0]["message"]


def test_two_that_each_keep_to_their_answer_are_both_suspects(train):
    run = train(gpus=2, faults=[flip("train/train_gelu", part="gpu1")])
    assert run.status == 1
    assert places(run) == [(part, 1, "in.forward", 1, False) for part in ("gpu0", "gpu1")]


def test_a_tie_stands_if_its_replay_is_killed(build, tmp_path):
    """The first check and three steps of warm-up come before the replay."""
    hang = rig.fault("hang", "gemm", part="gpu0", call=4 * PRODUCTS + 1)
    rules = json.dumps([product(2, 8, part="gpu1"), hang])
    env = make_node(tmp_path, gpus=2).env() | {"ASSAY_FAULTS": rules}
    env = os.environ | {name: str(value) for name, value in env.items()}
    command = [build / "tests" / "assay-faulty", "bench", "train", *map(str, LEAST)]
    process = subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True)
    os.kill(await_process(process, is_stuck), signal.SIGKILL)
    report, _ = process.communicate(timeout=60)
    assert process.returncode == 1 and "in step 2, at out.weight" in " ".join(report.split())


def test_another_model_may_get_other_bits_and_replays(train):
    other_bits = flip("train/train_gelu", part="gpu2")
    run = train(other_model=[2], faults=[other_bits])
    assert not run.mismatches and "replay" in run.metrics["same_steps", "host"]["note"]


def test_a_model_that_is_alone_among_others_is_still_caught(train):
    run = train(other_model=[2], faults=[product(6, 8, part="gpu2")])
    assert run.status == 1 and places(run) == [("gpu2", 6, "out.weight", 1, True)]


def test_a_wrong_sum_blames_the_rank_or_its_link(train):
    run = train(faults=[flip("collective/host", part="gpu1", call=2 * 4)])
    assert run.status == 1 and places(run) == [("gpu1", 4, "all-reduce", None, False)]
    assert "link" in run.failures[0]["cause"]


def test_sums_that_change_on_all_ranks_in_a_replay_blame_none(train):
    run = train(other_model=[2], faults=[flip("collective/host", call=2 * 4)])
    (finding,) = run.findings
    assert run.status == 3 and not run.mismatches and "other sums in step 4" in finding["message"]


@pytest.mark.heavy
def test_a_cluster_blames_the_one_gpu_that_erred_once(assay, build, tmp_path):
    need(shutil.which("pdsh"), "pdsh")
    hosts = [f"127.0.0.{number}" for number in (1, 2, 3)]
    for number, host in enumerate(hosts):
        node = make_node(tmp_path / host, 2, number)
        node.switches = []
        env = node.env() | {"STANDIN_HOST": f"n{number}"}
        (tmp_path / host / "env").write_text("".join(f"{k}='{v}'\n" for k, v in env.items()))
    launcher = tmp_path / "launch"
    launcher.write_text(f'#!/bin/sh\nset -a; . {tmp_path}/$3/env\nexec pdsh -R exec "$@"\n')
    launcher.chmod(0o755)
    script = f"""if [ "$STANDIN_HOST $2" = "n1 do=train" ] && mkdir {tmp_path}/struck; then
        export ASSAY_FAULTS='{json.dumps([product(6, 8, part="gpu1")])}'
    fi"""
    program = write_program(tmp_path, build / "tests" / "assay-faulty", script)
    options = {"layers": 1, "vocabulary": 64, "batch": 1, "steps": 10, "lockstep": True}
    suite = write_suite(tmp_path, {"bench": "train", "options": options})
    args = ["--hosts", ",".join(hosts), "--launcher=pdsh", "--launch-with", launcher, *BRIEF]
    args += ["--program", program, "--limits", ROOT / "tests/faulty/limits.yaml", "-o", "out"]
    done = assay("cluster", suite, *args, "--skip=tcp,collective")
    assert findings(done) == {(hosts[1], "FAIL", "training/gpu", "gpu1", None)}, done.stderr
    assert host_lists(tmp_path / "out") == ([hosts[0], hosts[2]], [hosts[1]], [])
    assert done.returncode == 1 and "rank 3 (gpu1" in done.stdout
    assert "on n1) first differed from the rest in step 6, at out.weight of layer 1" in done.stdout
    assert ("train", "all") in measured(tmp_path / "out", hosts[2])
