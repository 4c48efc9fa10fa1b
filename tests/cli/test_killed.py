"""A signal from outside gives no verdict on any part, whichever process it ends. A crash does."""

import json
import os
import shutil
import signal

import pytest
from cluster_runs import BRIEF, findings
from conftest import need
from faulty import rig
from ranks.jobs import Job, finish
from scripted.rig import await_process, is_stuck
from standin.torchrun import make_torchrun

HOST = {"ASSAY_BACKEND": "host", "ASSAY_HOST_DEVICES": "2"}
COLLECTIVE = ["collective", "--collectives=all_reduce", "--size=64K", "--min-size=64K"]
# The work never ends by itself, and no deadline is near.
STUCK = {"ASSAY_FAULTS": json.dumps([rig.fault("hang", "*")])}
LONG = ["--patience=1h", "--format=json"]


def sockets(proc):
    return sum("socket" in os.readlink(fd) for fd in (proc / "fd").iterdir())


def assert_no_verdict(done):
    assert (done.returncode, rig.findings(done, "FAIL")) == (3, []), done.stdout + done.stderr
    assert "replace" not in done.stdout


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGTERM, signal.SIGUSR1])
@pytest.mark.parametrize("bench", [["hbm", "--size=64K", "--devices=0"], [*COLLECTIVE, LONG[0]]])
def test_a_worker_and_a_rank_mean_the_same(build, tmp_path, bench, blow):
    with Job(1, tmp_path) as job:
        command = [build / "tests/assay-faulty", "bench", *bench, LONG[1]]
        top = job.start(0, *command, **HOST, **STUCK, ASSAY_LAUNCHER="none")
        os.kill(await_process(top, is_stuck), blow)
        done = finish(top)
    assert_no_verdict(done)
    assert "from outside" in done.stdout


def test_a_launchers_rank_that_hangs_for_a_killed_one_is_not_blamed(build, tmp_path):
    with Job(2, tmp_path) as job:
        command = [build / "tests/assay-faulty", "bench", *COLLECTIVE, *LONG]
        first, second = job.start(0, *command, **STUCK), job.start(1, *command)
        await_process(first, is_stuck)
        second.kill()
        assert_no_verdict(finish(first))


def test_a_tcp_partner_that_is_killed_is_not_unreachable(build, tmp_path):
    with Job(2, tmp_path) as job:
        command = [build / "assay", "bench", "tcp", "--seconds=10m", "--streams=8", *LONG]
        first, second = job.start(0, *command), job.start(1, *command)
        os.kill(await_process(second, lambda proc: sockets(proc) >= 10), signal.SIGKILL)
        assert_no_verdict(finish(first))


def test_a_member_that_is_killed_fails_no_node(assay, build, tmp_path):
    need(shutil.which("pdsh"), "pdsh")
    # Its partner can only miss the deadline, which by itself means "unreachable".
    (tmp_path / "launcher").write_text(
        '#!/bin/sh\nshift 3\ncase "$*" in *do=tcp*rank=1*)\n'
        """    echo '@assay.{"say":"hello"}'; sleep 600 & kill -KILL $$;;\nesac\nexec "$@"\n"""
    )
    (tmp_path / "launcher").chmod(0o755)
    args = ["--hosts=127.0.0.1,localhost", "--launch-with=./launcher", "--backend=host", *BRIEF]
    done = assay("cluster", *args, "--only=tcp", "--set=tcp.patience=0.1")
    assert done.returncode == 3 and "ended from outside" in done.stdout, done.stdout
    assert {status for _, status, *_ in findings(done)} == {"INCOMPLETE"}


def test_a_member_that_crashes_fails(assay, build, tmp_path):
    need(shutil.which("pdsh"), "pdsh")
    faults = json.dumps([rig.fault("crash", "*_fill", rank=1)])
    args = ["--hosts=127.0.0.1,localhost", "--launch-with=pdsh -R exec", "--backend=host", *BRIEF]
    args += ["--only=collective", "--program", build / "tests/assay-faulty"]
    done = assay("cluster", *args, env={"ASSAY_FAULTS": faults})
    assert done.returncode == 1 and "crashed" in done.stdout, done.stdout


def summary(number):
    name = signal.Signals(number).name
    return [
        "[rank0]: RuntimeError: Connection closed by peer",
        "Failures:",
        "  exitcode  : -15 (pid: 6)",
        "Root Cause (first observed failure):",
        f"  exitcode  : -{number} (pid: 7)",
        f"  traceback : Signal {number} ({name}) received by PID 7",
    ]


ITSELF = "torch.distributed.elastic.multiprocessing.api.SignalException: Process 5 got signal: 15"


@pytest.mark.parametrize(
    ("lines", "code", "status"),
    [(summary(9), 1, 3), (summary(15), 1, 3), ([ITSELF], 1, 3), ([], 137, 3), (summary(11), 1, 1)],
    ids=range(5),
)
def test_torchrun(assay, tmp_path, lines, code, status):
    (tmp_path / "pretrain_gpt.py").touch()
    torchrun = make_torchrun(tmp_path, lines=lines, code=code)
    done = assay("bench", "megatron", "--code=.", "--torchrun", torchrun, env=HOST)
    assert done.returncode == status, done.stdout
