import re

import pytest
from faulty import rig
from standin.node import make_node


@pytest.fixture
def burn(build, tmp_path):
    node = make_node(tmp_path / "node", gpus=2)

    def run(*args, faults=()):
        return rig.run(build, tmp_path, "as", "gpu_burn", *args, faults=faults, env=node.env())

    run.node = node
    return run


def test_good_gpus_are_ok_in_the_old_layout(burn):
    done = burn("-d", "-m", "1", "-stts", "1", "-c", "compare.ptx", "1")
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("Burning for 1 seconds.\nGPU 0: NVIDIA H100")
    assert re.search(r"Initialized device 1 with \d+ MB of memory .* using DOUBLES\n", done.stdout)
    rate = r"\d+ \(\d+ Gflop/s\)"
    line = rf"100\.0%  proc'd: {rate} - {rate}   errors: 0 - 0   temps: \d+ C - \d+ C "
    assert re.search(line, done.stdout)
    assert done.stdout.endswith("done\n\nTested 2 GPUs:\n\tGPU 0: OK\n\tGPU 1: OK\n")


@pytest.mark.heavy
def test_a_faulty_gpu_is_named_and_fails_the_run(burn):
    done = burn("-m1", "0.2", faults=[rig.fault("flip", "gemm", part="gpu1", offset=64)])
    assert done.returncode == 1
    assert done.stdout.endswith("\tGPU 0: OK\n\tGPU 1: FAULTY\n")
    assert "(WARNING!)" in done.stdout
    assert "row 16, column 0" in done.stderr


def test_when_every_worker_dies_the_status_is_123(burn):
    done = burn("-i", "1", "-m1", "1", faults=[rig.fault("crash", "gemm")])
    assert done.returncode == 123
    assert done.stdout.endswith("Tested 1 GPUs:\n\tGPU 0: FAULTY\n")


def test_listing(burn):
    assert re.fullmatch(r"(ID [01]: NVIDIA H100 80GB HBM3, \d+MB\n){2}", burn("-l").stdout)


@pytest.mark.parametrize("args", [["-m", "x"], ["-m", "120%"], ["-i", "2"], ["-i"], ["-x"]])
def test_bad_arguments_give_22(burn, args):
    assert burn(*args).returncode == 22


def test_no_gpu_gives_19(assay):
    assert assay("as", "gpu_burn", "1", env={"CUDA_VISIBLE_DEVICES": ""}).returncode == 19
