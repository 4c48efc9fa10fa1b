"""What a site's launchers do the first time: slow starts, defaults, port ranges and paths."""

import os
import shutil
import subprocess

import pytest
from cluster_runs import BRIEF, findings, host_lists, records
from conftest import ROOT

HOSTS = [f"127.0.0.{number}" for number in range(1, 6)]


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def slurm_cluster(assay, tmp_path):
    """Its srun runs `before` with $host set, and then the agent here."""

    def run(count, before, *args, ports="0-0"):
        find_host = 'while [ "$1" != --nodelist ]; do shift; done; host=$2; shift 2'
        script(tmp_path / "bin/srun", f"{find_host}\n{before}")
        config = f"SlurmUser               = slurm(64030)\nSrunPortRange           = {ports}"
        script(tmp_path / "bin/scontrol", f"echo '{config}'")
        args += ("--hosts", ",".join(HOSTS[:count]), "--launcher=slurm", "--backend=host", *BRIEF)
        env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "ASSAY_HOST_DEVICES": 1}
        return assay("cluster", "-o", "out", *args, env=env)

    return run


@pytest.mark.heavy
@pytest.mark.parametrize(
    "wait",
    ["[ -e seen ] || sleep 5; touch seen", "sleep 5"],
    ids=["a prolog", "an image for each launch"],
)
def test_a_slow_start_condemns_nobody(slurm_cluster, tmp_path, wait):
    before = f'if [ $host = {HOSTS[1]} ]; then {wait}; fi\nexec "$@"'
    done = slurm_cluster(2, before, "--only=tcp", "--patience=3")
    assert (done.returncode, findings(done)) == (0, set())
    assert host_lists(tmp_path / "out") == (HOSTS[:2], [], [])


@pytest.mark.heavy
def test_a_node_that_never_starts_is_given_up(slurm_cluster):
    before = f'[ $host != {HOSTS[1]} ] || exec sleep 600\nexec "$@"'
    done = slurm_cluster(2, before, "--only=tcp", "--patience=2", "--first-patience=10")
    assert (HOSTS[1], "INCOMPLETE", "cluster/unreachable", "host", None) in findings(done)


@pytest.mark.heavy
def test_launches_fit_slurms_port_range(slurm_cluster, tmp_path):
    take_ports = "for slot in 1 2 3 4 none; do mkdir slot-$slot 2>/dev/null && break; done"
    before = f'{take_ports}\n[ $slot != none ] || exit 1\nsleep 0.2; "$@"; rmdir slot-$slot'
    done = slurm_cluster(5, before, "--only=collective", "--pattern=quick", ports="60001-60020")
    assert (done.returncode, findings(done)) == (0, set())
    assert not (tmp_path / "slot-none").exists()
    assert {len(t["members"]) for t in records(tmp_path / "out", "trial")} == {1, 2, 3}
    assert "room for 4 launches" in done.stdout


@pytest.mark.parametrize(
    "variable, file, used", [(None, None, "ssh"), ("mrsh", None, "mrsh"), (None, "mrsh", "unset")]
)
def test_pdsh_uses_ssh_unless_the_site_chose(assay, tmp_path, monkeypatch, variable, file, used):
    monkeypatch.delenv("PDSH_RCMD_TYPE", raising=False)
    pdsh = script(tmp_path / "pdsh", 'echo "${PDSH_RCMD_TYPE-unset}" > used; exit 1')
    (tmp_path / "etc/pdsh").mkdir(parents=True)
    if file:
        (tmp_path / "etc/pdsh/rcmd_default").write_text(file)
    env = {"ASSAY_HOST_ROOT": tmp_path} | ({"PDSH_RCMD_TYPE": variable} if variable else {})
    assay("cluster", "--hosts=n1", "--only=tcp", "--launch-with", pdsh, env=env)
    assert (tmp_path / "used").read_text() == f"{used}\n"


@pytest.mark.parametrize("name", ["prolog.sh", "health-check.sh"])
def test_the_scripts_find_slurm_beside_its_daemon(tmp_path, name):
    script(tmp_path / "slurm/bin/sinfo", "echo none")
    script(tmp_path / "slurm/bin/scontrol", 'echo "$2 $3"')
    (tmp_path / "slurm/sbin").mkdir()
    slurmd = shutil.copy("/bin/sh", tmp_path / "slurm/sbin/slurmd")
    env = {"ASSAY": script(tmp_path / "failing", "exit 1"), "SLURMD_NODENAME": "n1"}
    command = [slurmd, "-c", '"$0"; true', ROOT / "deploy/slurm" / name]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    assert done.stdout == "NodeName=n1 State=DRAIN\n", done.stderr
