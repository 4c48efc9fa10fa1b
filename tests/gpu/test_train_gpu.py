"""`train` on a real GPU."""

import sys

import pytest
from conftest import ROOT, run_program
from train_rig import Run, flip

SMALL = ("--size", "small", "--steps", 10, "--devices", 0, "--share-gpu")
SHARED = (*SMALL, "--ranks", 3)


def test_each_kernel_matches_its_host_twin(build, tmp_path):
    done = run_program(build / "bench" / "train_kernels", [], tmp_path)
    assert done.returncode == 0 and done.stdout.endswith("\n0 wrong\n"), done.stdout + done.stderr


def test_gradients_and_losses_match_pytorch(build, tmp_path):
    pytest.importorskip("torch")
    done = run_program(build / "bench" / "train_steps", ["dump", "small", "."], tmp_path)
    assert done.returncode == 0, done.stderr
    done = run_program(sys.executable, [ROOT / "bench/train_twin.py", "."], tmp_path, timeout=600)
    assert done.returncode == 0 and done.stdout.count(" right\n") == 33, done.stdout + done.stderr


def test_the_default_model_learns(build, tmp_path):
    run = Run(build, tmp_path, "--devices", 0)
    assert run.status == 0, run.findings
    assert run.value("loss.fall") > 10 and 0 < run.value("tokens_per_joule")


@pytest.mark.parametrize("seed", range(1, 21))
def test_the_loss_falls_whatever_the_seed(build, tmp_path, seed):
    run = Run(build, tmp_path, "--size", "small", "--seed", seed, "--devices", 0)
    print(f"fall {run.value('loss.fall')}")
    assert run.status == 0 and run.value("loss.fall") > 0, run.findings


def test_an_untuned_run_repeats_bit_for_bit(build, tmp_path_factory):
    args = ("--size", "125m", "--untuned", "--devices", 0)
    first, second = (Run(build, tmp_path_factory.mktemp("run"), *args) for _ in range(2))
    assert first.value("loss") == second.value("loss")
    assert first.metrics["forward", "gpu0"]["digest"] == second.metrics["forward", "gpu0"]["digest"]


def test_three_ranks_end_with_the_same_weights(build, tmp_path):
    run = Run(build, tmp_path, *SHARED)
    assert run.status == 0 and run.value("same_weights") == 3, run.findings


@pytest.mark.parametrize(
    "fault, words",
    [
        (flip("attention/attention_forward*"), "other gradients than the rest"),
        (flip("train/train_adam", call=14, bit=0), "other weights than the rest"),
    ],
)
def test_one_flipped_bit_names_its_rank(build, tmp_path, fault, words):
    run = Run(build, tmp_path, *SHARED, faults=[{**fault, "rank": 1}])
    (mismatch,) = run.mismatches
    assert run.status == 1 and mismatch["part"] == "rank1" and words in mismatch["message"]


def test_every_algorithm_repeats_its_bits(build, tmp_path):
    done = run_program(build / "bench" / "train_steps", ["repeat", "1.3b"], tmp_path)
    assert done.returncode == 0, done.stderr


def test_ranks_that_tuned_apart_keep_in_lockstep(build, tmp_path):
    run = Run(build, tmp_path, *SHARED, "--lockstep")
    assert run.status == 0 and run.value("same_steps") == 13, run.findings


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_lockstep_names_the_step_of_one_flipped_bit(build, tmp_path, ranks):
    # The tokens' gradient, in the first check and then in each step.
    fault = flip("train/train_embed_backward", member=8, bit=0, call=1 + 7, rank=ranks - 1)
    run = Run(build, tmp_path, *SMALL, "--ranks", ranks, "--lockstep", faults=[fault])
    (mismatch,) = run.mismatches
    place = {"rank": ranks - 1, "step": 7, "operation": "embedding.backward", "located": True}
    assert run.status == 1 and mismatch["detail"] == place


@pytest.mark.parametrize(
    "tool, command", [("memcheck", "train_steps lockstep tiny"), ("racecheck", "train_kernels")]
)
def test_the_kernels_are_clean(build, tmp_path, tool, command):
    program, *words = command.split()
    args = ["--tool", tool, "--error-exitcode", 9, "--kernel-name=regex=^(train|attention)_"]
    args += [build / "bench" / program, *words]
    done = run_program("compute-sanitizer", args, tmp_path)
    assert done.returncode == 0 and "SUMMARY: 0 " in done.stdout, done.stdout
